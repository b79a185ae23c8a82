"""The planning CT made ready for the guided network."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from torch import Tensor

from igrt_engine.deformation.cube import SIDE_MM, VOXEL_MM, VOXELS
from igrt_engine.deformation.refinement import sharp_block
from igrt_engine.domain import Volume
from igrt_engine.geometry import Array, Grid
from igrt_engine.projection import Block, block_of, density_of, resample
from igrt_engine.projection.reference import lattice
from igrt_engine.projection.separable import halved
from igrt_engine.runtime.backend import Device

_DENSEST_HU = 1550  # the network never saw more
_STEP_MM = 1.5 * VOXEL_MM  # between the samples of a ray


@dataclass(frozen=True, eq=False)
class Cube:
    """A planning CT made ready for the guided network. Tensors are in the cube's frame."""

    grid: Grid
    centre_lps_mm: Array
    isocentre_mm: Tensor
    planning: Block  # [128³] density
    outside: Block  # the tissue that the cube leaves out
    unscanned: Block  # 1 in the tissue that only repeats the scan's end slices
    sharp: Block  # the whole CT at about 2 mm, for the refinement


def prepare_cube(ct: Volume, isocentre_lps_mm: Array, device: Device) -> Cube:
    """`ct` has voxels of about 2 mm. The cube is centred on the body across, and on the isocentre lengthwise."""
    smooth = Volume(
        ndimage.gaussian_filter(ct.hu.clip(max=_DENSEST_HU), 0.3 * VOXEL_MM / ct.grid.spacing_mm[::-1], truncate=3),
        ct.grid,
    )
    centre = _body_centre(smooth, isocentre_lps_mm)
    grid = Grid.axial((VOXELS,) * 3, centre - (SIDE_MM - VOXEL_MM) / 2, VOXEL_MM)
    # A larger grid with the same voxels holds the whole body, so that what the cube leaves out can be projected.
    low, high = ct.grid.bounds_lps_mm
    before = np.ceil((grid.origin_lps_mm - low) / VOXEL_MM).clip(0).astype(int)
    whole = Grid.covering(grid.origin_lps_mm - before * VOXEL_MM, np.maximum(high, grid.bounds_lps_mm[1]), VOXEL_MM)
    body = density_of(resample(smooth, whole, endless=True).hu).to(device.place)
    x, y, z = before.tolist()
    planning = body[z : z + VOXELS, y : y + VOXELS, x : x + VOXELS].clone()
    body[z : z + VOXELS, y : y + VOXELS, x : x + VOXELS] = 0
    slices = lattice(device.tensor((ct.grid.lps_to_index @ grid.index_to_lps)[2:3]), grid.shape)[..., 0]
    unknown = ((planning > 0.06) & ((slices < 0) | (slices > len(ct.hu) - 1))).float()
    inner, beyond = block_of(planning, grid, centre, _STEP_MM, endless=False), _coarse(unknown, grid, centre)
    rest, sharp = _coarse(body, whole, centre), sharp_block(ct, centre, device.place)
    return Cube(grid, centre, device.tensor(isocentre_lps_mm - centre), inner, rest, beyond, sharp)


def _coarse(values: Tensor, grid: Grid, centre_lps_mm: Array) -> Block:
    """At half the resolution, which will do for tissue that is never matched."""
    return block_of(halved(values), grid.binned(2), centre_lps_mm, 2 * _STEP_MM, endless=False)


def _body_centre(ct: Volume, isocentre_lps_mm: Array) -> Array:
    """Near enough to the isocentre, in a very wide patient, that the target stays well inside the cube."""
    places = ct.grid.to_lps(3 * np.argwhere(ct.hu[::3, ::3, ::3] > -500)[:, ::-1]) - isocentre_lps_mm
    places = places[abs(places[:, 2]) < SIDE_MM / 2]
    return isocentre_lps_mm + np.append(places[:, :2].sum(0) / max(len(places), 1), 0).clip(-140, 140)
