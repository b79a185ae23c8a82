"""Every threshold that decides a refusal or a radius, with its unit and how it was chosen.

All were chosen on simulated X-rays of real CTs. Real X-rays hold detail that a CT lacks and agree less, so a site may
need others: `prepare` takes a `Criteria`. An agreement is a weighted NCC of band-passed images, up to 1.
"""

from dataclasses import dataclass, field

from igrt_engine.domain.result import LARGEST_RADIUS_MM
from igrt_engine.markers.criteria import DEFAULT_MARKER_CRITERIA, MarkerCriteria
from igrt_engine.registration.pooling import PoolingCriteria


@dataclass(frozen=True)
class ImageCriteria:
    """Whether an image shows anatomy at all."""

    least_usable_share: float = 0.05  # of the panel; a field of 64 mm on one of 287 mm
    least_split_half_ncc: float = 0.6  # between odd and even columns: noise gives about 0, and anatomy over 0.9


@dataclass(frozen=True)
class MatchCriteria:
    """Whether the match of the skeleton can be believed."""

    least_on_bone: float = 0.38  # agreement: strangers reached 0.30, and the right patients had at least 0.42
    least_in_each_view: float = 0.22  # agreement, chosen in the same way
    least_on_bone_in_each_view: float = (
        0.2  # agreement: views with the spine had 0.3 or more, and without it under 0.15
    )
    sure_bone_alone: float = 0.25  # agreement with the bones' own DRR, from which the other view is of this patient
    repeated_ncc: float = 0.6  # between the two images; crossed views of one patient stay far below it
    misreading_margin: float = 0.03  # of score, by which swapped, mirrored or inverted images must fit better
    least_misreading_score: float = 0.5  # below which no reading fits, and the patient is the likelier cause
    sure_misreading_score: float = 0.75  # in a collimated field, where a wrong reading fits by chance up to 0.7
    equal_rival: float = 0.92  # the share of the match's score from which another pose fits as well
    range_mm: float = 35.0  # of the match region, along any axis: more than any set-up on marks is off by
    range_deg: float = 7.5  # about any axis: more than a couch can correct
    farthest_bend_mm: float = 10.0  # by which the whole skeleton may be farther off; a skull was 9 mm from its neck
    farthest_bend_deg: float = 10.0  # likewise; it was 9°
    views_apart_mm: float = 3.0  # along the axis that both see; patients who lay still stayed under 2
    noted_views_apart_mm: float = 1.0  # more than a calibrated room accounts for
    least_on_bone_apart: float = 0.5  # agreement of each view by itself, from which a disagreement is believed
    simultaneous_s: float = 0.2  # in which a patient cannot have moved by a millimetre
    # When tracking, the last pose is followed without a search while all of these hold. A wrong vertebra breaks them.
    followed_mm: float = 3.0
    followed_deg: float = 1.5
    least_followed: float = 0.55  # agreement on bone
    followed_on_bone: float = 0.8  # share of the last agreement on bone
    followed_in_each_view: float = 0.4  # share of the last agreement of the deformed CT


@dataclass(frozen=True)
class CouchCriteria:
    """The 95 % radius of the correction."""

    standard_deviations: float = 3.0  # of the whole skeleton's sandwich covariance
    region_standard_deviations: float = 2.0  # of the pooled match, over three axes; an ideal Gaussian needs 1.6 to 2
    floor_mm: float = 0.1  # the error on X-rays of the planning CT itself
    unexplained_mm: float = 3.1  # times (1 - a) / √a, for an agreement on bone of a; fitted to repeat scans
    unexplained_turn: float = 0.8  # that term's share that counts as the arc of a turn, likewise
    views_apart_turn: float = 0.5  # the share of the views' disagreement that a turn can take up
    views_apart_factor: float = 1.3  # oblique views see only four fifths of a lengthwise slide between them
    # The region's own shadow, as a share of what the CT predicts: matched bones had over 0.5, and lost ones under 0.32.
    least_contrast: float = 0.45  # in each view
    least_contrast_of_nearest: float = 0.3  # where the rest of the skeleton can stand in for the region
    contrast_per_agreement: float = 0.85  # what is expected, for each unit of the whole skeleton's agreement on bone
    starved_noise_share: float = 0.12  # of a view's detail: through the shoulders over 0.17, and otherwise under 0.08
    starved_view_mm: float = 1.5  # such a view leaves one axis of the region to the rest of the skeleton
    drift_margin: float = 0.02  # the agreement that a bone which has not settled must gain by going on
    search_margin: float = 0.03  # of agreement, by which a place that was searched for must fit better
    least_in_view: float = 0.15  # of its edges, in each view
    one_view_mm: float = 0.5  # depth from magnification alone, in a still patient
    one_view_unexplained_mm: float = 25.0  # a breath or a bend mimics magnification
    largest_radius_mm: float = LARGEST_RADIUS_MM


@dataclass(frozen=True)
class TissueCriteria:
    """The 95 % radius of points, and how far the deformation is believed."""

    radius_per_expected_error: float = 2.2  # held over 95 % of landmarks in real breaths
    # Tissue that has moved by itself leaves a misfit. Real breaths stay under the first, and 6 mm gave over the second.
    misfit: tuple[float, float] = (2.5, 5.0)
    # In lung its vessels are also missing from their place. Still patients stay under the first share of them.
    missing_detail: tuple[float, float] = (0.09, 0.24)
    misfit_mm: float = 11.0  # the radius of such tissue
    poor_agreement: float = 0.6  # of the deformed CT, which abdomens months later fall under
    # The field is halved where the expected error reaches a limit, which rises with the agreement between these two.
    # They were chosen on livers months later, where the network chases gas and contrast.
    believed_error_mm: tuple[float, float] = (2.0, 9.0)
    believed_at_agreement: tuple[float, float] = (0.45, 0.8)
    # The 95 % radius of what casts no shadow, against its surroundings. docs/accuracy.md gives the sources.
    unseen_mm: float = 9.5  # a prostate against the pelvis
    unseen_breathing_mm: float = 12.0  # a pancreas, a liver, a node or a breast


@dataclass(frozen=True)
class ShadowCriteria:
    """Whether a tumour's shadow was found, and its 95 % radius. Chosen on nodules of 12 to 28 mm in real breaths."""

    least_evidence: float = 20.0  # log-likelihood: nodules had over 40, and empty lung under 0
    least_lead: float = 10.0  # log-likelihood over any other place: nodules had over 20
    contrast: tuple[float, float] = (0.6, 1.6)  # in each view: nodules had 0.8 to 1.15, and empty lung under 0.4
    standard_deviations: float = 2.0  # of the posterior
    floor_mm: float = 0.6  # the error where the posterior is as narrow as it gets
    shrinkage_share: float = 0.5  # of the radius that it has lost, by which a tumour that shrinks on one side moves
    unseen_depth_mm: float = 6.0  # with one view: how far a tumour moves within the lung


@dataclass(frozen=True)
class ChangeCriteria:
    """When tissue has come or gone."""

    reach_mm: float = 80.0  # from the isocentre
    least_thickness_mm: float = 15.0  # of water, in both views
    least_water_cc: float = 12.0


@dataclass(frozen=True)
class Criteria:
    image: ImageCriteria = ImageCriteria()
    match: MatchCriteria = MatchCriteria()
    pooling: PoolingCriteria = field(default_factory=PoolingCriteria)
    couch: CouchCriteria = CouchCriteria()
    tissue: TissueCriteria = TissueCriteria()
    shadow: ShadowCriteria = ShadowCriteria()
    change: ChangeCriteria = ChangeCriteria()
    markers: MarkerCriteria = DEFAULT_MARKER_CRITERIA


DEFAULT_CRITERIA = Criteria()
