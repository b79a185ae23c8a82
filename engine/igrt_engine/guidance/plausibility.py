"""Whether the images and their match can be believed and, if not, what went wrong."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from igrt_engine.domain import Cause, Exposure, Refusal
from igrt_engine.geometry import Array, Move
from igrt_engine.guidance.criteria import ImageCriteria, MatchCriteria
from igrt_engine.imaging.filters import rebin
from igrt_engine.imaging.similarity import band_pass, contrast_normalised, weighted_mean, weighted_ncc
from igrt_engine.projection.transfers import downloaded
from igrt_engine.registration.match import SURE, Match
from igrt_engine.registration.misreading import best_misreading
from igrt_engine.registration.pyramid import SIZES, Pyramid
from igrt_engine.registration.readings import Misreading
from igrt_engine.registration.skeleton import Skeleton
from igrt_engine.runtime.backend import Device

ONE_IMAGE_IS_TOO_FEW = "One image cannot fix the depth. Clear the blocked imager and acquire again."
_OPEN_UP = "Open the collimator until both images show the spine, skull or pelvis, and acquire again."


class ImageFigures(NamedTuple):
    """What the images show by themselves."""

    usable_shares: Array  # [view]
    split_half_ncc: Array  # [view]: of its odd and even columns, which share no detail where there is no anatomy
    likeness: Array  # the NCC of the two images, or 0


def image_figures(pyramid: Pyramid, device: Device) -> ImageFigures:
    return ImageFigures(*downloaded(*device.run(_figures, pyramid.fine.images, pyramid.fine.mask, pyramid.coarse.mask)))


def unusable(names: tuple[str, ...], figures: ImageFigures, criteria: ImageCriteria) -> Refusal | None:
    for name, share, common in zip(names, figures.usable_shares, figures.split_half_ncc):
        if share < criteria.least_usable_share:
            return Refusal(
                Cause.UNCERTAIN,
                f"Nearly all of image {name} is excluded, overexposed or behind the collimator. Open it up.",
            )
        if not common > criteria.least_split_half_ncc:
            advice = "Check that its tube fired and that nothing blocks it, then acquire again."
            return Refusal(Cause.BLANK, f"Image {name} is blank: it shows no anatomy. {advice}")
    return None


def _figures(images: Tensor, mask: Tensor, coarse_mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    both = torch.stack([images * mask, mask])
    sums, shares = rebin(torch.stack([both[..., ::2], both[..., 1::2]], 1), (SIZES[0], SIZES[0]))
    halves = sums / shares.clamp(min=1e-3)
    first, second = band_pass(halves - weighted_mean(halves, coarse_mask), coarse_mask)
    likeness = _likeness(images, mask) if len(images) == 2 else images.new_zeros(())
    return coarse_mask.mean((1, 2)), weighted_ncc(first, second, coarse_mask), likeness


def implausible(
    skeleton: Skeleton, match: Match, figures: ImageFigures, exposure: Exposure, criteria: MatchCriteria
) -> Refusal | None:
    fine = match.pyramid.fine
    if figures.likeness > max(criteria.repeated_ncc, min(match.agreement)):
        advice = "Check that each imager sends its own image, then acquire again."
        return Refusal(Cause.REPEATED, f"Both images show the same view. {advice}")
    poor = match.on_bone < criteria.least_on_bone or min(match.agreement) < criteria.least_in_each_view
    # A head or a pelvis is nearly symmetric and can fit fairly well the wrong way round, so passable matches are asked.
    if not match.tracked and min(match.on_bone, *match.agreement) < SURE:
        least_score = max(match.middle_score + criteria.misreading_margin, criteria.least_misreading_score)
        misreading, score = best_misreading(skeleton, match, 0.7 if poor else 0.85, least_score)
        if misreading:
            if match.collimated and score < criteria.sure_misreading_score:
                return Refusal(Cause.UNCERTAIN, f"The field shows too little to be sure of the match. {_OPEN_UP}")
            return Refusal(misreading.cause, _in_words(misreading, fine.names))
    if match.views_apart_mm > criteria.views_apart_mm and match.on_bone_apart > criteria.least_on_bone_apart:
        return Refusal(Cause.MOVED, views_disagree(match.views_apart_mm, exposure, criteria))
    if match.on_bone_apart < criteria.least_on_bone_in_each_view and max(match.bone_alone) > criteria.sure_bone_alone:
        name = fine.names[int(np.argmin(match.bone_alone))]
        return Refusal(Cause.UNCERTAIN, f"Image {name} shows too little of this patient's still bone. {_OPEN_UP}")
    if poor:
        return Refusal(
            Cause.MISMATCH,
            "The images do not match this planning CT. Check the patient's identity, position and set-up marks. "
            "If those are right, the anatomy has changed too much for two views: image in 3D.",
        )
    if refusal := out_of_range(match.setup_error, criteria, bend_allowed=True):
        return refusal
    if match.rival > criteria.equal_rival:
        advice = "Acquire again with more of the spine or other landmarks in view, or image in 3D."
        equal = f"The bones fit two positions equally, such as neighbouring vertebrae. {advice}"
        return Refusal(Cause.UNCERTAIN, ONE_IMAGE_IS_TOO_FEW if len(fine.names) == 1 else equal)
    return None


def out_of_range(error: Move, criteria: MatchCriteria, bend_allowed: bool = False) -> Refusal | None:
    """The limits are for the match region. The whole skeleton may be farther off by as much as a patient bends."""
    shift, turn = np.abs(error.shift_mm).max(), max(map(abs, (error.pitch_deg, error.roll_deg, error.yaw_deg)))
    shifted = shift > criteria.range_mm + bend_allowed * criteria.farthest_bend_mm
    if not shifted and turn <= criteria.range_deg + bend_allowed * criteria.farthest_bend_deg:
        return None
    far = f"{shift:.0f} mm" if shifted else f"{turn:.0f}°"
    advice = "Set the patient up on the marks, check the isocentre, and acquire again."
    return Refusal(Cause.OUT_OF_RANGE, f"The patient is out of range, about {far} from the plan. {advice}")


def views_disagree(apart_mm: float, exposure: Exposure, criteria: MatchCriteria) -> str:
    """With the likelier cause, by the time between the images."""
    first, second = (each.acquired_at for each in exposure.radiographs)
    moved, panel = "the patient moved or breathed between the two images", "a panel is out of place"
    if first is None or second is None:
        cause = f"Either {moved}, or {panel}. Acquire again; if it persists, call a physicist."
    elif (seconds := abs(first.timestamp() - second.timestamp())) > criteria.simultaneous_s:
        cause = f"Most likely {moved}, which are {seconds:.1f} s apart. Acquire again."
    else:
        cause = f"They bear the same time, so most likely {panel}. Ask a physicist to check the room."
    return f"The two views disagree by {apart_mm:.1f} mm along the axis that both see. {cause}"


def _likeness(images: Tensor, masks: Tensor) -> Tensor:
    mask = masks[0] * masks[1]
    first, second = contrast_normalised(band_pass(images, mask), mask)
    return weighted_ncc(first, second, mask)


def _in_words(misreading: Misreading, names: tuple[str, ...]) -> str:
    ask = "Ask a physicist to check the room's"
    if misreading.cause is Cause.INVERTED:
        return f"The images have the wrong polarity: bone looks like air. {ask} image encoding."
    if misreading.cause is Cause.SWAPPED:
        return "The two images are swapped. Check which imager each came from, then acquire again."
    one = f"Image {names[misreading.views[0]]} is" if len(names) == 2 else "The image is"
    how = "left to right" if misreading.left_to_right else "top to bottom"
    return f"{'Both images are' if len(misreading.views) == 2 else one} mirrored {how}. {ask} panel orientation."
