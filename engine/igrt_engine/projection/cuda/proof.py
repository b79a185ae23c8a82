"""Before a machine's kernels are trusted, each must reproduce the reference there."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from igrt_engine.errors import BackendError
from igrt_engine.geometry import Imager, Move, Placement, Position
from igrt_engine.geometry.frames import affine
from igrt_engine.projection import reference
from igrt_engine.projection.operators import Block, DeformationField, Layers, Operators, ray_matrix

_SHAPE = (11, 41)  # wider than a warp, and no multiple of one
_TOLERANCE = 1e-3  # of the largest value
_MOST_OFF = 0.005  # of the values: a slope jumps where a sample rounds across a voxel's edge


def require_reference(operators: Operators, place: torch.device) -> None:
    """On a sheared block of noise that some rays miss. The reference runs on the CPU."""
    for (name, ours), plain in zip(_answers(operators, place).items(), _answers(reference, "cpu").values()):
        require_close(f"the kernel {name}", ours, plain)


def require_close(what: str, ours: Tensor, plain: Tensor) -> None:
    off = ~((ours.cpu() - plain).abs() <= _TOLERANCE * plain.abs().max())
    if off.float().mean() > _MOST_OFF or not ours.isfinite().all():
        raise BackendError(f"{what} does not reproduce the reference")


def noise_on(place: torch.device | str) -> Callable[..., Tensor]:
    """A source of values from 0 to 1, which are the same on every device."""
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.rand(shape, generator=generator).to(place)


def _answers(operators: Operators, place: torch.device | str) -> dict[str, Tensor]:
    noise, linear = noise_on(place), np.array([[5, 0.4, 0], [-0.3, 9, 0.5], [0.2, 0, 8]])
    block = Block.of(1.5 * noise(12, 16, 36), affine(linear, [-95, -60, -50]), 3.1)
    to_room = Placement((0, 0, 0), Position.HFS).lps_to_room(Move(5, -7, 3, 9, -12, 15))
    imagers = [Imager.on_gantry("", angle, 1000, 1500, _SHAPE, (15, 15)) for angle in (40, 155)]
    rays = torch.tensor(np.array([ray_matrix(each, to_room, np.zeros(3)) for each in imagers])).float().to(place)
    to_field = (torch.eye(3, 4) / 30 + torch.tensor([0, 0, 0, 2.0])).to(place)
    deformation = DeformationField(20 * noise(3, 4, 5, 6) - 10, to_field, noise(2, 3, 3) - 0.5, to_field / 2, 4.0)
    to_pixel = torch.tensor([[1, 0.3, 0, 0], [0, 0.1, 0.9, -1], [0, 0.004, 0, 1]]).to(place) + noise(2, 3, 4) / 500
    images, jacobian = noise(2, *_SHAPE), operators.project_with_jacobian(replace(block, endless=True), rays, _SHAPE)
    operators.smear(smeared := noise(12, 16, 36), images - 0.7, to_pixel, noise(16, 36), True, 0.0)
    return {
        "project": operators.project(block, rays, _SHAPE),
        **{f"project_with_jacobian, part {number},": each for number, each in enumerate(jacobian.unbind(1))},
        "project_layers": operators.project_layers(block, deformation, Layers(4, 2, 3), rays, _SHAPE),
        "back_project": operators.back_project(images, block, rays),
        "warp": operators.warp(block.values, deformation),
        "locate": operators.locate(deformation.field_mm / 2, 3 * noise(4, 5, 6), to_field, 200 * noise(3, 41) - 100),
        "back_project_gradient": operators.back_project_gradient(block.values, images, to_pixel, 2),
        "smear": smeared,
    }
