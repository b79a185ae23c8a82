"""The planning CT made ready for matching: a pyramid of the whole body, and one of the bones that do not breathe."""

from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F

from igrt_engine.domain import Volume
from igrt_engine.errors import InputError
from igrt_engine.geometry import Array, Grid, Placement
from igrt_engine.projection import Block, block_of, coarsened, density_of, resample
from igrt_engine.projection.scan_ends import scan_ends
from igrt_engine.projection.volumes import cropped
from igrt_engine.registration.slabs import in_slabs
from igrt_engine.runtime.backend import Device
from igrt_engine.segmentation.skeleton import BONE_FROM_HU, TissueMaps, tissue_maps

VOXELS_MM = (1.8, 4.0, 8.0)
_STEP_VOXELS = 1.4  # between samples of a ray; they are trilinear, so no voxel is skipped
FADE_MM = 40.0  # of tissue beyond the scan, over which a ray loses its say in the match
_BEAM_STEPS, _MOST_BEAMS = 24, 4  # a beam is rounded to within 2°, so that one that wavers keeps its slabs
_REACH_MM = np.array([450.0, 450.0, 360.0])  # no ray comes farther from the isocentre


@dataclass(frozen=True, eq=False)
class Level:
    """One sharpness of the CT."""

    voxel_mm: float
    body: Block
    bones: Block  # those that hold still, without the soft tissue around them
    _in_slabs: dict[tuple[float, ...], tuple[Block, Block]] = field(default_factory=dict)

    def along(self, beam: Array) -> tuple[Block, Block]:
        """The body and its bones in slabs, for rays near that unit vector. Those of the last few beams are kept."""
        key = tuple(np.round(_BEAM_STEPS * beam).tolist())
        blocks = self._in_slabs.pop(key, None)
        if blocks is None:
            rounded = np.divide(key, np.linalg.norm(key))
            blocks = in_slabs(self.body, rounded, self.voxel_mm), in_slabs(self.bones, rounded, self.voxel_mm)
        if len(self._in_slabs) == _MOST_BEAMS:
            del self._in_slabs[next(iter(self._in_slabs))]
        self._in_slabs[key] = blocks
        return blocks


@dataclass(frozen=True, eq=False)
class Skeleton:
    """Everything is in millimetres along LPS axes, about the isocentre."""

    ct: Volume  # the part that rays can reach, in voxels of about 2 mm
    tissues: TissueMaps
    landmarks_lps_mm: Array  # a few hundred points of the stable bones near the isocentre
    placement: Placement
    device: Device
    levels: tuple[Level, ...]
    ends: Block

    def level_for(self, pixel_mm: float) -> Level:
        return min(self.levels, key=lambda level: abs(np.log(level.voxel_mm / pixel_mm)))


def prepare_skeleton(ct: Volume, placement: Placement, device: Device = Device()) -> Skeleton:  # noqa: B008
    isocentre = np.array(placement.isocentre_lps_mm)
    low, high = ct.grid.bounds_lps_mm
    if np.any(isocentre < low - 5) or np.any(isocentre > high + 5):
        box = ", ".join(f"{axis} {a:.0f} to {b:.0f}" for axis, a, b in zip("xyz", low, high))
        raise InputError(f"the isocentre lies outside the planning CT ({box} mm, LPS); check it and its signs")
    fine = coarsened(cropped(ct, _near(ct.grid, isocentre)), VOXELS_MM[0])
    fine = cropped(fine, (slice(None), *_box(fine.hu > -900)[1:]))
    tissues = tissues_of(fine)
    bone = Volume(bone_excess_hu(fine, Volume(tissues.still_bone, tissues.grid)) - 1000, fine.grid)
    if np.count_nonzero(bone.hu > -990) * bone.grid.spacing_mm.prod() < 1000:
        raise InputError("the planning CT shows no bone to match on; check that its values are Hounsfield units")

    def block(volume: Volume, voxel_mm: float) -> Block:
        values = density_of(volume.hu).to(device.place)
        return block_of(values, volume.grid, isocentre, _STEP_VOXELS * max(2.0, voxel_mm))

    landmarks, levels, body = landmarks_of(bone, isocentre), [], fine
    for voxel_mm in VOXELS_MM:
        body, bone = coarsened(body, voxel_mm), coarsened(bone, voxel_mm)
        tight = cropped(bone, (slice(None), *_box(bone.hu > -995)[1:]))
        levels.append(Level(max(2.0, voxel_mm), block(body, voxel_mm), block(tight, voxel_mm)))
    return Skeleton(
        fine, tissues, landmarks, placement, device, tuple(levels), scan_ends(body, isocentre, device.place)
    )


def tissues_of(ct: Volume) -> TissueMaps:
    even = resample(ct, Grid.covering(*ct.grid.bounds_lps_mm, 2), endless=True)
    hu = torch.from_numpy(even.hu)[None]
    mean, lowest, highest = (
        each[0].numpy() for each in (F.avg_pool3d(hu, 2), -F.max_pool3d(-hu, 2), F.max_pool3d(hu, 2))
    )
    return tissue_maps(Volume(mean, even.grid.binned(2)), lowest, highest)


def bone_excess_hu(ct: Volume, share: Volume | None = None) -> Array:
    """By how much each voxel is denser than soft tissue, times a share that is given on any grid."""
    excess = (ct.hu - BONE_FROM_HU).clip(0, 1500)
    return excess if share is None else excess * resample(share, ct.grid, endless=True).hu.clip(0, 1)


def landmarks_of(bone: Volume, isocentre_lps_mm: Array, count: int = 600) -> Array:
    """Evenly spaced through the mass of bone, favouring what is near enough to be in the images."""
    coarse = coarsened(bone, 4)
    index = np.argwhere(coarse.hu > -999)
    places = coarse.grid.to_lps(index[:, ::-1])
    nearness = 1 / (1 + (np.linalg.norm(places - isocentre_lps_mm, axis=1) / 150) ** 6)
    mass = np.cumsum((coarse.hu[tuple(index.T)] + 1000).clip(max=500) * nearness)
    return places[np.searchsorted(mass, (np.arange(count) + 0.5) * mass[-1] / count)]


def _near(grid: Grid, isocentre_lps_mm: Array) -> tuple[slice, ...]:
    middle, reach = grid.to_index(isocentre_lps_mm), _REACH_MM / grid.spacing_mm
    return tuple(slice(max(0, int(at - far)), max(2, int(at + far) + 1)) for at, far in zip(middle, reach))[::-1]


def _box(mask: Array) -> tuple[slice, ...]:
    spans = [np.flatnonzero(mask.any(tuple({0, 1, 2} - {axis}))) for axis in range(3)]
    return tuple(slice(max(0, span[0] - 2), span[-1] + 3) if len(span) else slice(None) for span in spans)
