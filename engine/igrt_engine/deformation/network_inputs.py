"""The physics of one round: re-project the estimate, and say how it differs from the X-rays.

The weights were trained on exactly these filters and scales.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from igrt_engine.deformation.cube import FIELD, PIXELS, VOXELS, Panels
from igrt_engine.deformation.prepared import Cube
from igrt_engine.imaging.filters import blur, weighted_blur
from igrt_engine.imaging.similarity import band_pass, contrast_normalised, weighted_ncc
from igrt_engine.models.guided import QUERIES
from igrt_engine.projection import Block, Operators
from igrt_engine.projection.separable import halved

_PANEL = (PIXELS, PIXELS)
_FADE_MM = 80.0  # of tissue beyond the scan, over which a ray loses its weight


class Observed(NamedTuple):
    """An exposure on the virtual panels. Each image is [view, 128, 128]."""

    panels: Panels
    xrays: Tensor  # line integrals up to any gain and offset, at about one unit a millimetre of water
    weights: Tensor  # 0 off the panel and where excluded, falling where a ray leaves the scanned length
    outside_mm: Tensor  # the projection of the tissue that the cube leaves out


class NetworkInputs(NamedTuple):
    """As `GuidedNetwork.forward` describes them."""

    images: Tensor
    density: Tensor
    field_mm: Tensor
    gradients: Tensor
    axes: Tensor
    to_features: Tensor


def observe(operators: Operators, cube: Cube, ray_matrices: Tensor, sums: Tensor) -> Observed:
    """Real panels onto virtual ones. `ray_matrices` are the real ones in the cube's frame; `sums` are as in `View`."""
    panels = Panels.facing(ray_matrices[:, :, 3], cube.isocentre_mm)
    xrays, mask = panels.read(ray_matrices, sums)
    unscanned_mm, outside_mm = (_roughly(operators, each, panels) for each in (cube.unscanned, cube.outside))
    return Observed(panels, xrays, mask * torch.exp(-unscanned_mm / _FADE_MM), outside_mm)


def _roughly(operators: Operators, block: Block, panels: Panels) -> Tensor:
    """The projection of a block of the field's resolution."""
    images = operators.project(block, panels.ray_matrices(FIELD), (FIELD, FIELD))
    return F.interpolate(images[None], _PANEL, mode="bilinear")[0]


def compare(operators: Operators, cube: Block, field_mm: Tensor, density: Tensor, observed: Observed) -> NetworkInputs:
    """`density` is the cube's under `field_mm`."""
    drrs = operators.project(replace(cube, values=density), observed.panels.ray_matrices(), _PANEL)
    return network_inputs(observed, density, drrs, field_mm, operators)


def agreement_of(drrs: Tensor, observed: Observed) -> Tensor:
    """[view]: the weighted NCC of each X-ray with the cube's DRR."""
    both, weights = torch.stack([observed.xrays, drrs + observed.outside_mm]), observed.weights
    first, second = contrast_normalised(band_pass(both, (weights > 0).float()), weights)
    return weighted_ncc(first, second, weights)


def match_contrast(xrays: Tensor, drrs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Both images without their slow trend (scatter), the X-ray scaled to the DRR (beam quality)."""
    both = torch.stack([xrays, drrs])
    both = both - weighted_blur(both, weights, 20)
    power = (both**2 * weights).sum((-1, -2), keepdim=True) + 1e-6
    return both[0] * (power[1] / power[0]).sqrt(), both[1]


def network_inputs(
    observed: Observed, density: Tensor, drrs: Tensor, field_mm: Tensor, operators: Operators
) -> NetworkInputs:
    """What `GuidedNetwork` takes, as a batch of one. `density` is the estimate and `drrs` its projections."""
    panels, weights = observed.panels, observed.weights
    measured, computed = match_contrast(observed.xrays, drrs + observed.outside_mm, weights)
    residual = measured - computed
    fine = (residual - weighted_blur(residual, weights, 2)) * weights
    broad = (weighted_blur(residual, weights, 1) - weighted_blur(residual, weights, 6)) * weights
    whitened = fine / (blur(fine**2, 3) + 0.25).sqrt()
    edges = (computed - weighted_blur(computed, weights, 2)) * weights
    inside = weights > 0
    images = [
        measured * inside / 30,
        computed * inside / 30,
        _asinh(residual * inside / 4),
        _asinh(fine),
        edges / 3,
        weights,
    ]
    coarse = halved(density)[None]
    gradients = [
        150 * operators.back_project_gradient(density, whitened, panels.to_pixel(VOXELS), VOXELS // QUERIES),
        20 * operators.back_project_gradient(coarse[0], broad, panels.to_pixel(FIELD), FIELD // QUERIES),
    ]
    inputs = (
        torch.stack(images, 1),
        coarse,
        field_mm,
        _asinh(torch.cat(gradients, 1)),
        panels.axes,
        panels.to_pixel(QUERIES, 64),
    )
    return NetworkInputs(*(each[None] for each in inputs))


def _asinh(x: Tensor) -> Tensor:
    """torch's own is not vectorised on the CPU."""
    return (x.abs() + (x * x + 1).sqrt()).log().copysign(x)
