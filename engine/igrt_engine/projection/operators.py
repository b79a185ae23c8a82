"""What the projector is. `reference`, `cpu.kernels` and `cuda.kernels` each implement it, and tests hold them together.

Each caller picks a frame in millimetres whose origin lies within the patient. A view's ray matrix is [3, 4] in that
frame: the ray of a pixel leaves the source, `matrix[:, 3]`, along `matrix[:, :3] @ (column, row, 1)`. A ray is sampled
at odd multiples of half a step from its nearest approach to the origin.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from igrt_engine.geometry import Array, apply_affine
from igrt_engine.projection.rays import RAY_PITCH
from igrt_engine.projection.rays import ray_matrix as ray_matrix

SPLAT_CUT = 5.0  # a splat ends where its exponent reaches this, 3.2 standard deviations out
SPLAT_FLOOR = math.exp(-SPLAT_CUT)  # and is lowered by this much, so that it ends at zero


@dataclass(frozen=True, eq=False)
class Block:
    """Voxels to be projected. They are trilinear inside, and fade to zero within a voxel of the edge."""

    values: Tensor  # [z, y, x] float32
    to_index: Tensor  # [3, 4] from the caller's frame to (column, row, slice)
    step_mm: float
    reach_mm: float  # no sample lies farther along a ray from its nearest approach to the origin
    endless: bool = False  # the first and last slices go on, as the patient does beyond the scan

    @classmethod
    def of(cls, values: Tensor, index_to_mm: Array, step_mm: float, endless: bool = False) -> "Block":
        corners = apply_affine(index_to_mm, list(product(*((-1, size) for size in values.shape[::-1]))))
        reach = np.ceil(np.linalg.norm(corners, axis=1).max() / step_mm) * step_mm
        to_index = torch.tensor(np.linalg.inv(index_to_mm)[:3], dtype=torch.float32, device=values.device)
        return cls(values.contiguous(), to_index, float(step_mm), float(reach), endless)


@dataclass(frozen=True, eq=False)
class DeformationField:
    """A deformation, for `warp`. Each matrix is [3, 4] from the output's (column, row, slice) to that map's."""

    field_mm: Tensor  # [3, z, y, x]
    to_field: Tensor
    squeeze: Tensor  # [z, y, x]: the relative change in the density of lung, which keeps its mass as it breathes
    to_squeeze: Tensor
    voxel_mm: float  # of the volume that is read


@dataclass(frozen=True, eq=False)
class Layers:
    """How `project_layers` divides a ray. The deformation is read at each stretch's ends, and is straight between.

    It is read on every `RAY_PITCH`th ray each way. It is bilinear between those rays, and is held beyond the last.
    """

    count: int  # an even number, half on each side of the ray's nearest approach to the origin
    stretches: int  # in a layer
    samples: int  # in a stretch


class Operators(Protocol):
    def project(self, block: Block, ray_matrices: Tensor, shape: tuple[int, int]) -> Tensor:
        """Line integrals, [view, row, column]."""

    def project_with_jacobian(self, block: Block, ray_matrices: Tensor, shape: tuple[int, int]) -> Tensor:
        """[view, 7, row, column]: the integrals, then their derivatives as the rays shift along x, y and z
        (per millimetre) and turn about those axes through the origin (per radian). A ray that slides
        along itself is unchanged, so that part, which is only sampling noise, is left out."""

    def project_layers(
        self, block: Block, deformation: DeformationField, layers: Layers, ray_matrices: Tensor, shape: tuple[int, int]
    ) -> Tensor:
        """[view, layer, row, column]: the integrals of the deformed block, parted by depth. The two end layers hold
        all that lies beyond them. The deformation's matrices start from the caller's frame, and the end slices go on.
        A stretch counts if its middle is within the block's sides, so a deformation opens no holes there."""

    def back_project(self, images: Tensor, block: Block, ray_matrices: Tensor) -> Tensor:
        """The adjoint of `project`, on the grid of `block`."""

    def warp(self, density: Tensor, deformation: DeformationField) -> Tensor:
        """The deformed density on its own grid, repeating its edges."""

    def locate(self, field_mm: Tensor, radius_mm: Tensor, to_field: Tensor, places_mm: Tensor) -> Tensor:
        """[4, n] for [3, n] places p: the shift to the x for which x + field(x) = p, by damped fixed-point iteration;
        then `radius_mm` at x, plus whatever miss is left where the field folds. Both maps repeat their edges."""

    def back_project_gradient(self, density: Tensor, images: Tensor, to_pixel: Tensor, pool: int) -> Tensor:
        """[view, 3, z, y, x]: each image, read where a voxel projects, times the density's gradient per voxel,
        averaged over cubes of `pool` voxels a side. `to_pixel` is [view, 3, 4] from the voxel's index."""

    def smear(
        self, volume: Tensor, images: Tensor, to_pixel: Tensor, support: Tensor, by_depth: bool, low: float
    ) -> None:
        """Adds to each voxel what each image holds where the voxel projects, times `support` [y, x].

        Nothing comes from beyond a panel's edge. `by_depth` divides by the square of the depth, and no voxel falls
        below `low`. Unlike the projector's exact adjoint this leaves no moiré, whatever the size of the pixels."""

    def variation_slope(self, volume: Tensor, smooth: float, out: Tensor) -> Tensor:
        """The gradient of the sum of sqrt(|forward differences|² + smooth), written into `out`."""

    def rasterise(self, splats: Tensor, shape: tuple[int, int], blend: bool) -> Tensor:
        """An image of [7, n] splats, differentiably: a centre (column, row); a, b and c of the exponent
        a x² + b x y + c y²; a peak; and a response. Splats add up, and their response is unused. With `blend` the peak
        is an opacity, and they are laid front to back."""


def rebinned_rays(ray_matrices: Tensor, binning: float) -> Tensor:
    """The ray matrices of the same panels, with `binning` pixels a side made into one."""
    steps = ray_matrices[..., :2]
    first = ray_matrices[..., 2:3] + steps.sum(-1, keepdim=True) * ((binning - 1) / 2)
    return torch.cat([steps * binning, first, ray_matrices[..., 3:]], -1)


def sparse_rays(ray_matrices: Tensor, shape: tuple[int, int]) -> tuple[Tensor, tuple[int, int]]:
    """The ray matrices and the shape of every `RAY_PITCH`th ray each way, from the first on."""
    sparse = torch.cat([ray_matrices[..., :2] * RAY_PITCH, ray_matrices[..., 2:]], -1)
    return sparse, (math.ceil(shape[0] / RAY_PITCH), math.ceil(shape[1] / RAY_PITCH))


def widened_rays(ray_matrices: Tensor, margin: int) -> Tensor:
    """The ray matrices of panels with `margin` more pixels on every side."""
    first = ray_matrices[..., 2:3] - margin * (ray_matrices[..., :1] + ray_matrices[..., 1:2])
    return torch.cat([ray_matrices[..., :2], first, ray_matrices[..., 3:]], -1)
