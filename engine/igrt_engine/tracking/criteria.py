"""Every threshold of tracking that decides a refusal, a fresh start or a radius.

They were chosen on simulated sequences of real breaths, with coughs and slides. Standard deviations are for each axis.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrackingCriteria:
    # A key frame is one from which a whole result was worked out.
    partner_within_s: float = 1.0  # a lone view and the other imager's last make a key frame, if they are this near
    still_partner_within_s: float = 30.0  # likewise where no target breathes
    retry_s: float = 1.0  # between key frames that were tried in vain, so that a lost target does not stall the frames
    sparse_s: float = 1.0  # between frames, from which a live tracker has time for a key frame in line
    look_again_s: float = 10.0  # at most, between key frames while a target that should cast a shadow shows none
    farthest_slide_mm: float = 5.0  # of the bones since the key frame, beyond which a pair makes a new one
    farthest_turn_deg: float = 1.2  # likewise; a turn is followed to first order only
    # The bone patch.
    least_on_bone: float = 0.15  # agreement with the key frame in each view; deep breaths over faint bone had 0.28
    least_bone_contrast: float = 0.45  # in each view, as a share of the key frame's
    bone_floor_sd_mm: float = 0.1  # of one frame's match, whatever its residual says
    bone_unexplained_sd_mm: float = 0.6  # times 1 - a, for an agreement of a; a breath bends the spine a little
    bone_variance: float = 0.3  # times that of least squares, which counts all soft tissue's detail as noise
    turn_sds: float = 4.0  # a turn of so many standard deviations is taken at once, and not smoothed
    least_slide_mm: float = 0.8  # the jump from which the bones have slid
    slide_unexplained_mm: float = 2.0  # more, times 1 - a
    unseen_slide: float = 1.5  # the standard deviation of a slide along the beam, for each millimetre across it
    drift_sd_mm: float = 0.35  # of the bones and of a target's path, in one second; it grows with the root of the time
    # A shadow.
    least_evidence: float = 8.0  # log-likelihood, for each view; empty lung reached 4
    least_lead: float = 8.0  # log-likelihood over any other place
    contrast: tuple[float, float] = (0.55, 1.7)  # in each view, as a share of what is expected
    widest_gap_mm: float = 2.5  # between the two views' rays
    # A target's path.
    path_sd_mm: float = 0.5  # about the learned path, at the least
    # A cough. Each of its four signs has a range, within which its limit follows this patient's breaths.
    off_path_mm: tuple[float, float] = (1.1, 3.0)
    speed_mm_per_s: tuple[float, float] = (16.0, 50.0)  # lengthwise; a breath of 30 mm in 3 s reaches 40
    jolt_mm_per_s2: tuple[float, float] = (45.0, 200.0)  # lengthwise acceleration; that breath reaches 130
    overshoot_mm: tuple[float, float] = (3.0, 5.0)  # toward the head, beyond the highest place so far
    jitter_mm: float = 0.5  # of a step between two frames, which may be noise
    more_than_usual: float = 2.0  # the limit is so many times the largest value so far
    eased_by: float = 1.3  # a limit, after each alarm that it has raised
    usual_after_s: float = 6.0  # by when a whole breath has been seen; until then the highest limits hold
    calm_after_s: float = 0.7  # without a sign, after which a cough is over
    longest_cough_s: float = 2.0  # after which a target that is still off its path has a new one
    cough_sd_mm: float = 8.0  # off the path, where no view shows it; coughs of up to 20 mm were simulated
    weak_sign_sd_mm: float = 4.0  # likewise, for a sign just under its limit
    doubt_fades_s: float = 0.3
    after_cough_sd_mm: float = 0.7  # by which a cough may leave the path displaced
    standard_deviations: float = 2.0  # from the root of a covariance's trace to a 95 % radius


DEFAULT_CRITERIA = TrackingCriteria()
