"""Whole CTs through the operators: densities, blocks and radiographs."""

from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from igrt_engine.domain import Volume
from igrt_engine.domain.volume import AIR_HU
from igrt_engine.geometry import Array, Grid, Imager, Transform
from igrt_engine.geometry.frames import affine
from igrt_engine.projection.cpu import kernels
from igrt_engine.projection.operators import Block, ray_matrix
from igrt_engine.projection.separable import halved

DENSEST = 4.0  # relative to water: metal counts as this much


def density_of(hu: Array) -> Tensor:
    """Attenuation relative to water."""
    return torch.tensor(hu, dtype=torch.float32).div_(1000).add_(1).clamp_(0, DENSEST)


def coarsened(volume: Volume, spacing_mm: float) -> Volume:
    """Means over whole blocks of voxels, to a spacing near `spacing_mm` along each axis that is finer."""
    factors = (
        np.floor(spacing_mm / volume.grid.spacing_mm + 0.3).clip(1, np.array(volume.hu.shape[::-1]) // 2).astype(int)
    )
    grid, (x, y, z) = volume.grid.binned(factors), factors.tolist()
    hu = np.empty(grid.shape, np.float32)
    for k in range(0, len(hu), 8):  # in slabs, so that a large CT is never held as floats
        slab = torch.from_numpy(volume.hu[k * z : (k + 8) * z].astype(np.float32)).clamp_(min=AIR_HU)
        if len(slab) >= z:
            hu[k : k + 8] = F.avg_pool3d(slab[None], (z, y, x))[0].numpy()
    return Volume(hu, grid)


def cropped(volume: Volume, box: tuple[slice, ...]) -> Volume:
    hu, first = volume.hu[box], [each.start or 0 for each in box[::-1]]
    return Volume(hu, Grid(hu.shape, volume.grid.index_to_lps @ affine(np.eye(3), first)))


def cropped_to(volume: Volume, low_lps_mm: Array, high_lps_mm: Array) -> Volume:
    """The volume's own voxels around a box, and at least two along each axis."""
    corners, last = (
        volume.grid.to_index(list(product(*zip(low_lps_mm, high_lps_mm)))),
        np.array(volume.hu.shape[::-1]) - 1,
    )
    firsts = np.floor(corners.min(0)).astype(int).clip(0, last - 1)
    lasts = np.ceil(corners.max(0)).astype(int).clip(firsts + 1, last)
    return cropped(volume, tuple(slice(first, end + 1) for first, end in zip(firsts.tolist(), lasts.tolist()))[::-1])


def block_of(
    values: Tensor, grid: Grid, origin_lps_mm: Array, step_mm: float | None = None, endless: bool = True
) -> Block:
    """Values on a CT's grid, in the frame of LPS axes about `origin_lps_mm`."""
    index_to_mm = affine(np.eye(3), -np.asarray(origin_lps_mm)) @ grid.index_to_lps
    return Block.of(values, index_to_mm, step_mm or float(grid.spacing_mm.min()), endless)


def radiograph_mm(volume: Volume, imager: Imager, lps_to_room: Transform, *, endless: bool = True) -> Array:
    """Line integrals in millimetres of water. The end slices go on beyond the scan unless `endless` is off."""
    if imager.shape is None:
        raise ValueError(f"imager {imager.name} has no size in pixels")
    origin = lps_to_room.inverse()(np.zeros(3))
    block = block_of(density_of(volume.hu), volume.grid, origin, endless=endless)
    return kernels.project(block, torch.from_numpy(ray_matrix(imager, lps_to_room, origin))[None], imager.shape)[
        0
    ].numpy()


def lung_squeeze(field_mm: Tensor, spacing_mm: float) -> Tensor:
    """How much denser lung is under a [3, z, y, x] field, on a grid of half its resolution."""
    coarse = halved(field_mm)
    slopes = [torch.gradient(coarse[axis], spacing=2 * spacing_mm, dim=2 - axis)[0] for axis in range(3)]
    return 0.8 * torch.stack(slopes).sum(0).clamp(-0.3, 0.3)
