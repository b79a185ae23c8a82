"""The last round: fit the network's field to detail that its 3 mm voxels cannot hold, such as the lung's vessels.

Nothing here is learned. The planning CT is projected in layers of depth. Sliding one layer across the beam changes the
image by that layer's gradient, so the image is linear in a small change of the field, and regularised least
squares finds the most probable one. Lengths are in the cube's frame.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from igrt_engine.deformation.conjugate_gradients import conjugate_gradients
from igrt_engine.deformation.cube import FIELD, PANEL_MM, PIXELS, SIDE_MM, Panels, deformation_of, mm_to_cells
from igrt_engine.deformation.patches import PATCH, patch_moments
from igrt_engine.deformation.unfollowed import NODES, Unfollowed, misfit_of, missing_detail
from igrt_engine.domain import Volume
from igrt_engine.geometry import Array, Grid
from igrt_engine.geometry.frames import affine
from igrt_engine.imaging.filters import along_each_axis, blur, blur_cubes
from igrt_engine.imaging.similarity import band_pass, local_power
from igrt_engine.projection import Block, Operators, block_of, density_of
from igrt_engine.projection.materials import BONE_CONTRAST, lung_share, with_bone_contrast
from igrt_engine.projection.operators import Layers
from igrt_engine.projection.reference import lattice, sample, through

_ITERATIONS = 8  # of conjugate gradients, in each pass
_PANEL_MM, _PIXELS = 192.0, 128  # about the isocentre
_PATCHES = _PIXELS // PATCH
_SHARP_STEP_MM = 2.0  # between the samples of a ray through the sharp CT
_STEP_MM, _LAYERS = 3.0, Layers(count=32, stretches=2, samples=2)
_BAND = (0.7, 0.91)  # two blurs, in pixels. Coarser detail is mostly scatter and changes of density
_KNOTS = 20  # a side: the change's unknowns, which the layers read at the nearest of the nodes
_REACH_MM = 18.0  # of one unknown
_SHARES = (0.45, 0.25)  # of the network's expected error that lung, and other tissue, may still move along each axis
_LARGEST_ERROR_MM = 4.0
_RIPPLE_MM = 0.6
_OVERSHOOT = 1.2  # of each step: a shadow that is still out of place pulls less than its gradient says


class Refined(NamedTuple):
    field_mm: Tensor  # [3, 64³]
    unfollowed: Unfollowed


class Sightlines(NamedTuple):
    """Where each [view, patch, layer] lies."""

    panels: Panels
    nodes: Tensor  # [..., 3], as an index among the nodes
    pixel_mm: Tensor

    @classmethod
    def through(cls, panels: Panels) -> "Sightlines":
        device, sources = panels.sources_mm.device, panels.sources_mm[:, None, None]
        along = F.normalize(lattice(panels.ray_matrices(_PATCHES, _PANEL_MM)[..., :3], (_PATCHES,) * 2), dim=-1)
        along, layer_mm = along.flatten(1, 2)[:, :, None], _STEP_MM * _LAYERS.samples * _LAYERS.stretches
        depths = (torch.arange(_LAYERS.count, device=device)[:, None] + (1 - _LAYERS.count) / 2) * layer_mm
        from_source = depths - (sources * along).sum(-1, keepdim=True)
        pixel_mm = from_source[..., 0] / panels.distance_mm[..., None] * (_PANEL_MM / _PIXELS)
        return cls(panels, through(mm_to_cells(NODES, device), sources + along * from_source), pixel_mm)


def sharp_block(ct: Volume, centre_lps_mm: Array, place: torch.device) -> Block:
    """With a rim, into which the chest may rise, and bone as it stands out at an imager's energies."""
    rim = 6
    density = F.pad(density_of(ct.hu), (rim,) * 4)
    density = with_bone_contrast(density, BONE_CONTRAST)
    grid = Grid(density.numpy().shape, ct.grid.index_to_lps @ affine(np.eye(3), [-rim, -rim, 0]))
    block = block_of(density.to(place), grid, centre_lps_mm, _SHARP_STEP_MM)
    return replace(block, reach_mm=min(block.reach_mm, 330.0))


def refine(
    operators: Operators,
    ct: Block,
    field_mm: Tensor,
    expected_error_mm: Tensor,
    density: Tensor,
    seen: Sightlines,
    ray_matrices: Tensor,
    sums: Tensor,
    weights: Tensor,
    passes: int,
) -> Refined:
    """`density` is today's estimate on the field's cells, and `weights` is that of the network's panels."""
    panels = seen.panels
    xrays, usable = panels.read(ray_matrices, sums, _PIXELS, _PANEL_MM)
    rim = round(PIXELS * (1 - _PANEL_MM / PANEL_MM) / 2)
    weights = usable * F.interpolate(weights[None, :, rim:-rim, rim:-rim], _PIXELS, mode="bilinear")[0]

    lung = (2 * blur_cubes(lung_share(density, no_lung=0.7), 0.7) - 0.5).clamp(0, 1)
    tissues = torch.stack([lung, 1 - lung])[:, None]  # which slide on each other, so each has a change of its own
    freedom = torch.stack([share * tissue for share, tissue in zip(_SHARES, tissues)])
    freedom = freedom * expected_error_mm.clamp(max=_LARGEST_ERROR_MM)
    basis = _Basis(seen, freedom)

    ct, knots = replace(ct, step_mm=_STEP_MM), field_mm.new_zeros(6, _KNOTS, _KNOTS, _KNOTS)
    virtual = panels.ray_matrices(_PIXELS, _PANEL_MM)
    for _ in range(passes):
        layers = operators.project_layers(ct, deformation_of(field_mm), _LAYERS, virtual, (_PIXELS, _PIXELS))
        residual = _residual(xrays, layers.sum(1), weights)
        bands = blur(layers, _BAND[0]).sub_(blur(layers, _BAND[1]))
        step = _OVERSHOOT * basis.least_squares_step(_normal_equations(residual, bands, weights), knots)
        moved = along_each_axis(_gaussians(FIELD, step.device), step).unflatten(0, (2, 3)) * freedom
        field_mm, knots = field_mm + moved[0] + moved[1], knots + step
    misfit = misfit_of(residual, weights, panels.to_pixel(NODES, _PIXELS, _PANEL_MM))
    missing = missing_detail(residual, weights, bands, basis.node_of, lung)
    return Refined(_smoothed(field_mm, tissues), Unfollowed(misfit, missing))


def _smoothed(field_mm: Tensor, tissues: Tensor) -> Tensor:
    """Takes faint ripples out of a field, which are noise, within each tissue. Strong ones are edges, and stay."""
    means = blur_cubes(field_mm * tissues, 1.5) * (tissues / (blur_cubes(tissues, 1.5) + 1e-4))
    ripple = field_mm - means[0] - means[1]
    strength = blur_cubes(ripple.square().sum(0), 1.0) / _RIPPLE_MM**2
    return field_mm - ripple / (1 + strength.square())


def _residual(xrays: Tensor, drrs: Tensor, weights: Tensor) -> Tensor:
    mask = (weights > 0).float()
    measured, computed = both = band_pass(torch.stack([xrays, drrs]), mask, _BAND) * mask
    power = local_power(both * (1 + blur(computed**2, 2) / 4).rsqrt(), weights, 10, floor=0.03)
    return measured * (power[1] / power[0]).sqrt() - computed


def _normal_equations(residual: Tensor, bands: Tensor, weights: Tensor) -> Tensor:
    """Each patch's, as `patch_moments` gives them, in units of the noise."""
    weight = (weights / (blur(residual**2, 4) + 0.02**2)).sqrt()
    weight = weight * _independence(residual * weight)
    return patch_moments(bands, residual, weight)


def _independence(residual: Tensor) -> Tensor:
    """Near 1 where the residual is like noise. Where neighbours share it, something has changed that is no movement,
    and the pixels there say less than their number."""
    products = residual * torch.stack([residual, residual.roll(1, -1), residual.roll(1, -2)])
    power, *neighbours = blur(products, 16) + 1e-3
    across, along = ((each / power).clamp(0.45, 0.9).log() for each in neighbours)
    return (across * along).sqrt() / 0.88


@cache
def _gaussians(count: int, device: torch.device) -> Tensor:
    """[place, knot] along one axis of the cube. Knots of unit variance give a change of unit variance."""
    places, knots = ((torch.arange(n) + 0.5) * SIDE_MM / n for n in (count, _KNOTS))
    exponent = 0.5 * ((places[:, None] - knots) / _REACH_MM) ** 2
    return F.normalize(torch.exp(-exponent) * (exponent < 8), dim=1).to(device)


@cache
def _spreading(power: int, device: torch.device) -> Tensor:
    return _gaussians(NODES, device).mT ** power


class _Basis:
    """How knots, [tissue × axis, 20³], slide each patch of each layer across its beam, in pixels."""

    def __init__(self, seen: Sightlines, freedom: Tensor) -> None:
        x, y, z = seen.nodes.round().clamp(0, NODES - 1).long().flatten(0, 2).unbind(-1)
        self.node_of = (z * NODES + y) * NODES + x
        cells = (seen.nodes + 0.5) * (FIELD / NODES) - 0.5
        self._freedom = (sample(freedom.transpose(0, 1), cells[None], "zeros")[0] / seen.pixel_mm).flatten(2)[:, None]
        self._axes, self._gaussians = seen.panels.axes[:, 1:], _gaussians(NODES, freedom.device)

    def _slides(self, knots: Tensor) -> Tensor:
        """[patch, 1, right or up × layer]."""
        read = along_each_axis(self._gaussians, knots).flatten(1).index_select(1, self.node_of)
        moves = read.view(2, 3, len(self._axes), -1) * self._freedom
        slides = self._axes @ (moves[0] + moves[1]).transpose(0, 1)
        return slides.unflatten(2, (-1, _LAYERS.count)).transpose(1, 2).reshape(-1, 1, 2 * _LAYERS.count)

    def _adjoint(self, slides: Tensor, power: int = 1) -> Tensor:
        """The adjoint of `_slides`, with each of its factors raised to `power`."""
        slides = slides.reshape(len(self._axes), -1, 2, _LAYERS.count).transpose(1, 2).flatten(2)
        moves = (self._axes.mT**power @ slides).transpose(0, 1) * self._freedom**power
        nodes = moves.new_zeros(6, NODES**3).index_add_(1, self.node_of, moves.reshape(6, -1))
        return along_each_axis(_spreading(power, nodes.device), nodes.view(6, NODES, NODES, NODES))

    def least_squares_step(self, moments: Tensor, knots: Tensor) -> Tensor:
        """The step that minimises |residual - jacobian · slides(step)|² + |knots + step|².

        That is the most probable one if the residual is white noise and the knots are too, both of unit variance.
        """

        normal, pull = moments[:, :-1], moments[:, -1]

        def normal_operator(step: Tensor) -> Tensor:
            return self._adjoint(self._slides(step) @ normal) + step

        overlap = (2 * torch.pi) ** 0.5 * _REACH_MM * _KNOTS / SIDE_MM  # knots under one Gaussian, along an axis
        preconditioner = 1 / (1 + overlap**2 * self._adjoint(normal.diagonal(0, 1, 2), 2))
        right_side = self._adjoint(pull) - knots
        return conjugate_gradients(normal_operator, right_side, preconditioner, _ITERATIONS)
