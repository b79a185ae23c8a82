"""Sharp DRRs of today's anatomy in a window, behind a bone or a tumour that is matched by itself."""

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from igrt_engine.deformation.cube import Squeezing, deformation_of
from igrt_engine.projection import Block, DeformationField, Operators
from igrt_engine.projection.operators import Layers
from igrt_engine.projection.separable import filtered

_WHOLE_RAYS = Layers(count=2, stretches=1, samples=3)
_RAYS_AT_ONCE = 16  # in the CPU's loops


class Background(NamedTuple):
    """What is projected, so that the stage that uses it can project it. All is in the cube's frame."""

    ct: Block
    without: Block  # a part of that CT
    field: Squeezing
    ray_matrices: Tensor  # of the window's pixels
    rays: int  # a side; between them the DRRs are interpolated

    def drrs(self, operators: Operators, pixels: int) -> Tensor:
        """[view, pixels, pixels], in millimetres of water."""
        deformation, (steps, others) = deformation_of(self.field), self.ray_matrices.split(2, -1)
        matrices = torch.cat([steps * ((pixels - 1) / (self.rays - 1)), others], -1)
        whole = operators.project_layers(self.ct, deformation, _WHOLE_RAYS, matrices, (self.rays, self.rays))
        drrs = whole.sum(1) - drrs_of_part(operators, self.without, deformation, matrices, self.rays)
        return drrs if self.rays == pixels else filtered(drrs, *[_interpolating(self.rays, pixels, drrs.device)] * 2)


def rays_for(pixels: int, pixel_mm: float, apart_mm: float) -> int:
    """So that they lie at most so far apart. Pixels are often much finer than the CT's voxels of about 2 mm."""
    return min(pixels, _RAYS_AT_ONCE * math.ceil(pixels * (pixel_mm / apart_mm) / _RAYS_AT_ONCE))


@cache
def _interpolating(old: int, new: int, device: torch.device) -> Tensor:
    """[new, old]: Lagrange interpolation through six samples at a time. The first and last samples stay in place."""
    at, nodes, matrix = np.linspace(0, old - 1, new), np.arange(6), np.zeros((new, old), np.float32)
    first = (at.astype(int) - 2).clip(0, old - len(nodes))
    weights = np.vander(at - first, len(nodes)) @ np.linalg.inv(np.vander(nodes))
    np.put_along_axis(matrix, first[:, None] + nodes, weights, 1)
    return torch.from_numpy(matrix).to(device)


def drrs_of_part(operators: Operators, part: Block, deformation: DeformationField, rays: Tensor, pixels: int) -> Tensor:
    unsqueezed = replace(deformation, squeeze=torch.zeros_like(deformation.squeeze))  # that part is no lung
    return operators.project_layers(part, unsqueezed, _WHOLE_RAYS, rays, (pixels, pixels)).sum(1)
