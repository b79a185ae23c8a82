"""An exhaustive search that needs no good start: every shift within reach, scored by masked NCC in all views."""

import math
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from igrt_engine.imaging.filters import blur
from igrt_engine.imaging.similarity import band_pass, contrast_normalised
from igrt_engine.projection import Block, Operators
from igrt_engine.projection.operators import widened_rays
from igrt_engine.projection.reference import sample
from igrt_engine.registration.pose import posed

GUESSES = 3
_STEPS = 20  # from no shift to the reach
_SIDEWAYS_STEPS = 24  # a box of shifts reaches farther across its corners
_DISTINCT_MM = 12.01  # no two shifts are just so far apart, where rounding would decide
_NEARNESS = 0.02  # of score that a shift loses at the reach, so that of two equal scores the nearer wins


class Guesses(NamedTuple):
    """The best distinct poses for each reading of the images, the best first."""

    poses: Tensor  # [reading, GUESSES, 3, 4]
    scores: Tensor  # [reading, GUESSES]


def search(
    operators: Operators,
    block: Block,
    pose: Tensor,
    ray_matrices: Tensor,
    pixels_per_mm: Tensor,
    reach_mm: float,
    drr_weights: Tensor,
    images: Tensor,
    mask: Tensor,
) -> Guesses:
    """Shifts of one [1, 3, 4] `pose`. `images` and `mask` are [reading, view, n, n].

    `pixels_per_mm` is as in `Binned`, and `drr_weights` are those of a field with a margin round the images.
    """
    ncc = ncc_at_every_shift(operators, block, posed(pose, ray_matrices), drr_weights, *levelled(images, mask))
    return best_guesses(shift_scores(ncc, pixels_per_mm, reach_mm), pose, pixels_per_mm, reach_mm)


def margin_for(pixel_mm: float, reach_mm: float, size: int) -> int:
    """The pixels that DRRs need on each side of images of `size`, in steps that suit a Fourier transform."""
    return min(8 * math.ceil(reach_mm * _SIDEWAYS_STEPS / _STEPS / pixel_mm / 8 - 0.05), size // 2)


def levelled(images: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The X-rays as a search compares them, and their weights."""
    inner = blur(F.pad(mask[..., 1:-1, 1:-1], (1, 1, 1, 1)), 1.0)  # the band-pass is one-sided at the field's edge
    weights = mask * (5 * inner - 4).clamp(min=0)
    return contrast_normalised(band_pass(images, mask), weights), weights


def ncc_at_every_shift(
    operators: Operators, block: Block, ray_matrices: Tensor, drr_weights: Tensor, xrays: Tensor, weights: Tensor
) -> Tensor:
    """[reading, view, row, column], with no shift in the middle, of X-rays that are `levelled`."""
    wide = drr_weights.shape[-1]
    drrs = operators.project(block, widened_rays(ray_matrices, (wide - xrays.shape[-1]) // 2), (wide, wide))
    drrs = contrast_normalised(band_pass(drrs, torch.ones_like(drr_weights)), drr_weights)
    return _masked_ncc(xrays, weights, drrs, drr_weights)


def shift_scores(ncc: Tensor, pixels_per_mm: Tensor, reach_mm: float) -> Tensor:
    """[reading, view, along, across]: each view's share of the score of a shift.

    Both views see the part of a shift that lies along their common axis, and each sees one part across it. So two
    small tables hold the scores of all shifts, and the best shift is found without a look at each.
    """
    (along, across), views = _offsets(ncc.device), len(pixels_per_mm)
    px_per_mm = axes_of(pixels_per_mm)[:views] @ pixels_per_mm.mT  # [view, along or across, 2]
    moves = along[:, None, None] * px_per_mm[:, None, None, 0] + across[:, None] * px_per_mm[:, None, None, 1]
    scores = sample(ncc.transpose(0, 1), moves * reach_mm + ncc.shape[-1] // 2, "zeros").transpose(0, 1)
    return scores / views - _NEARNESS * (along[:, None] ** 2 / views + across**2)


def best_scores(scores: Tensor) -> Tensor:
    """[reading], from `shift_scores`."""
    return scores.amax(3).sum(1).amax(1)


def best_guesses(scores: Tensor, pose: Tensor, pixels_per_mm: Tensor, reach_mm: float) -> Guesses:
    """From `shift_scores`. With one view the second axis across is its depth, along which only nearness counts."""
    along, across = _offsets(scores.device)
    second = scores[:, 1] if scores.shape[1] == 2 else -_NEARNESS * across[None, None] ** 2
    every = scores[:, 0, :, :, None] + second[:, :, None]
    grid, places = _grid(scores.device), (along[:, None, None], across[:, None], across)
    found, values = [], []
    for number in range(GUESSES):
        value, where = every.flatten(1).max(1)
        found.append(grid[where] * reach_mm)
        values.append(value)
        if number + 1 < GUESSES:
            a, b, c = ((each * reach_mm - at[:, None, None, None]) ** 2 for each, at in zip(places, found[-1].mT))
            every = every + 9 * (a + b - _DISTINCT_MM**2 + c).sign().clamp(max=0)
    shifts = torch.stack(found, 1) @ _dual(axes_of(pixels_per_mm))
    return Guesses(pose + F.pad(pose[..., :3] @ shifts[..., None], (3, 0)), torch.stack(values, 1))


def axes_of(pixels_per_mm: Tensor) -> Tensor:
    """[2, along or across, 3] unit vectors. Beams that do not cross have the first image's columns in common."""
    beams = _unit(torch.linalg.cross(pixels_per_mm[:, 0], pixels_per_mm[:, 1]))
    common = torch.linalg.cross(beams[0], beams[-1])
    along = _unit(common + _unit(pixels_per_mm[0, 1]) * ((common * common).sum() < 1e-4))
    across = torch.linalg.cross(along[None], beams)
    return torch.stack([along.expand(2, 3), across if len(beams) == 2 else torch.cat([across, beams])], 1)


def _dual(axes: Tensor) -> Tensor:
    """[3, 3]: from the parts of a shift along the common axis and across it in each view, to the shift."""
    across = axes[:, 1]
    cosine = (across[0] * across[1]).sum()
    return torch.cat([axes[:1, 0], (across - cosine * across.flip(0)) / (1 - cosine**2).clamp(min=0.01)])


def _unit(vectors: Tensor) -> Tensor:
    return vectors / vectors.norm(dim=-1, keepdim=True)


@cache
def _offsets(place: torch.device) -> tuple[Tensor, Tensor]:
    """Along the common axis and across it, as shares of the reach."""
    along, across = (torch.arange(-steps, steps + 1, device=place) / _STEPS for steps in (_STEPS, _SIDEWAYS_STEPS))
    return along, across


@cache
def _grid(place: torch.device) -> Tensor:
    along, across = _offsets(place)
    return torch.cartesian_prod(along, across, across)


def _masked_ncc(xrays: Tensor, weights: Tensor, drrs: Tensor, drr_weights: Tensor) -> Tensor:
    """The NCC at every shift of [reading, view, n, n] X-rays over wider DRRs, by Fourier transforms."""
    size, wide = xrays.shape[-1], drrs.shape[-1]
    moving = torch.fft.rfft2(torch.stack([xrays * weights, xrays**2 * weights, weights]), (wide, wide))
    fixed = torch.fft.rfft2(torch.stack([drrs * drr_weights, drr_weights, drrs**2 * drr_weights]))
    sums = torch.fft.irfft2(moving.conj() * fixed[:, None], (wide, wide))
    product, first, second = sums[..., : wide - size + 1, : wide - size + 1]
    # The constant keeps a sliver of overlap from scoring well by chance.
    return product / ((first.clamp(min=0) * second.clamp(min=0)).sqrt() + 0.05 * size**2)
