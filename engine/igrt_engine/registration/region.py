"""The bone that the couch correction aligns, cut out of the planning CT at its own resolution."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from igrt_engine.domain import MatchRegion, Volume
from igrt_engine.domain.region import STRUCTURE_MARGIN_MM
from igrt_engine.errors import InputError
from igrt_engine.geometry import Array, Grid
from igrt_engine.imaging import window
from igrt_engine.projection import Block, block_of, coarsened, resample
from igrt_engine.projection.volumes import cropped_to
from igrt_engine.registration.skeleton import Skeleton, bone_excess_hu, landmarks_of
from igrt_engine.segmentation.contours import solid
from igrt_engine.segmentation.enclosure import Cranium
from igrt_engine.segmentation.skeleton import TissueMaps

REACH_MM = 30.0
_AGAINST_MM = 12.0  # a place this near to a bone is carried by it
_LONGEST_REACH_MM = 50.0
_NEAREST_CC, _LEAST_CC = 0.5, 20.0  # of bone: what counts as the nearest, and what fixes six axes
_LEAST_CHOSEN_CC = 2.0
_TAPER_MM = 6.0  # a cut through a bone would otherwise show as an edge of its own
_MARGIN_MM = 6.0


@dataclass(frozen=True, eq=False)
class Region:
    description: str
    share: Volume  # how much of each coarse voxel's bone belongs to it
    centre_lps_mm: Array
    radius_mm: float  # of the ball that holds it
    bounds_lps_mm: tuple[Array, Array]
    landmarks_lps_mm: Array
    bone: Block  # its excess over soft tissue, as fine as the CT and the window allow, about the centre
    coarse_bone: Volume  # that excess in the skeleton's CT, from which it is taken out
    carries_within: tuple[Array, float]  # the centre and radius of the ball in which a target in bone moves with it
    by_itself: bool  # it is one bone, or the user's choice, so the rest of the skeleton cannot stand in for it

    def carries(self, place_lps_mm: Array) -> bool:
        """Whether a place that lies in bone, or inside the skull, moves with this region."""
        centre_lps_mm, radius_mm = self.carries_within
        return bool(np.linalg.norm(place_lps_mm - centre_lps_mm) < radius_mm)


def prepare_region(
    ct: Volume, skeleton: Skeleton, place_lps_mm: Array, cranium: Cranium | None, chosen: MatchRegion | None
) -> Region:
    """`place_lps_mm` is the target's centroid or, without one, the isocentre. `cranium` is the skull around it."""
    tissues = skeleton.tissues
    by_itself, at_isocentre = True, np.allclose(place_lps_mm, skeleton.placement.isocentre_lps_mm, atol=1)
    what = "isocentre" if at_isocentre else "target"
    if chosen is not None:  # it may span a joint, so it vouches for no target
        (description, share), carries = _chosen(tissues, chosen), (place_lps_mm, 0.0)
    elif cranium:
        carries = cranium.centre_lps_mm, cranium.radius_mm
        description, share = "the skull", tissues.still_bone * _ball(tissues.grid, *carries)
    else:
        (description, share, by_itself), carries = _nearest(tissues, place_lps_mm, what), (place_lps_mm, _AGAINST_MM)
    places = tissues.grid.to_lps(np.argwhere((share > 0.2) & tissues.bone)[:, ::-1])
    if len(places) * _voxel_cc(tissues) < _LEAST_CHOSEN_CC:
        raise InputError(f"the match region, {description}, holds almost no bone; choose a larger one")
    low, high = places.min(0), places.max(0)
    centre = (low + high) / 2
    radius_mm = float(np.quantile(np.linalg.norm(places - centre, axis=1), 0.98)) + _MARGIN_MM
    box, shares = (low - 2 * _MARGIN_MM, high + 2 * _MARGIN_MM), Volume(share, tissues.grid)
    fine, coarse = coarsened(cropped_to(ct, *box), radius_mm / window.PIXELS), cropped_to(skeleton.ct, *box)
    excess = torch.from_numpy(bone_excess_hu(fine, shares).astype(np.float32) / 1000).to(skeleton.device.place)
    step_mm = max(float(fine.grid.spacing_mm.min()), 2 * radius_mm / window.PIXELS)
    coarse_bone = Volume(bone_excess_hu(coarse, shares), coarse.grid)
    landmarks = landmarks_of(Volume(coarse_bone.hu - 1000, coarse.grid), centre, 200)
    bone = block_of(excess, fine.grid, centre, step_mm, endless=False)
    return Region(description, shares, centre, radius_mm, (low, high), landmarks, bone, coarse_bone, carries, by_itself)


def _nearest(tissues: TissueMaps, place_lps_mm: Array, what: str) -> tuple[str, Array, bool]:
    distances_mm = _distances_mm(tissues.grid, place_lps_mm)

    def holding_mm(bone: Array, volume_cc: float) -> float:
        """The radius of the ball that holds so much of that bone."""
        nearest_mm = np.sort(distances_mm[tissues.bone & (bone > 0.5)])
        return float(nearest_mm[: int(volume_cc / _voxel_cc(tissues)) + 1][-1]) if len(nearest_mm) else np.inf

    if holding_mm(tissues.carrying_bone, _NEAREST_CC) <= _AGAINST_MM:
        radius_mm = max(REACH_MM, holding_mm(tissues.carrying_bone, _LEAST_CC))
        share = tissues.carrying_bone * _ball(tissues.grid, place_lps_mm, radius_mm)
        return f"the bone within {radius_mm:.0f} mm of the {what}", share, True
    # The farther off that bone is, the more of it is needed, since an error in its turn grows with the distance.
    nearest_mm = holding_mm(tissues.still_bone, _LEAST_CC / 2)
    reach_mm = float(np.clip(nearest_mm, REACH_MM, _LONGEST_REACH_MM))
    lengthwise_mm = abs(tissues.grid.places_lps_mm()[:, :1, :1, 2] - place_lps_mm[2])
    with_bone = (tissues.bone & (tissues.still_bone > 0.5)).any((1, 2))
    level = _tapered(reach_mm + lengthwise_mm[with_bone].min(initial=nearest_mm) - lengthwise_mm)
    share = tissues.still_bone * level * _ball(tissues.grid, place_lps_mm, nearest_mm + reach_mm)
    return f"the nearest bone that does not breathe, at the {what}'s level", share, False


def _chosen(tissues: TissueMaps, chosen: MatchRegion) -> tuple[str, Array]:
    """Any bone counts here, since a user may well want a rib or the sternum."""
    places = tissues.grid.places_lps_mm()
    inside = ((places >= chosen.low_lps_mm) & (places <= chosen.high_lps_mm)).all(-1)
    if chosen.structure is not None:
        within = resample(solid(chosen.structure), tissues.grid).hu > -500
        inside &= ndimage.distance_transform_edt(~within, tissues.grid.spacing_mm[::-1]) <= STRUCTURE_MARGIN_MM
    share = ndimage.gaussian_filter(inside.astype(np.float32), 0.6) * ndimage.binary_dilation(tissues.bone)
    return f"the bone in {chosen.name}", share


def _distances_mm(grid: Grid, place_lps_mm: Array) -> Array:
    return np.linalg.norm(grid.places_lps_mm() - np.float32(place_lps_mm), axis=-1)


def _ball(grid: Grid, centre_lps_mm: Array, radius_mm: float) -> Array:
    return _tapered(radius_mm - _distances_mm(grid, centre_lps_mm))


def _tapered(depth_mm: Array) -> Array:
    return (0.5 + depth_mm / _TAPER_MM).clip(0, 1)


def _voxel_cc(tissues: TissueMaps) -> float:
    return float(tissues.grid.spacing_mm.prod()) / 1000
