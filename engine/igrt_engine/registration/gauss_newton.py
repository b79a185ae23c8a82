"""One step of the rigid match, for a batch of guesses, in tensor operations that never wait on the host.

The method is Gauss-Newton with iteratively reweighted least squares. Images are [guess, view, row, column].

The X-rays are compared with DRRs of the whole body, but the step makes the residual vanish only along the Jacobian of
the bones that hold still: that Jacobian is an instrumental variable. Lung, gas or a couch top that is out of place
then adds noise to the answer, and does not pull it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from igrt_engine.imaging.filters import blur, rebin
from igrt_engine.imaging.similarity import band_pass, contrast_normalised, local_power, weighted_ncc
from igrt_engine.projection import Block, Operators
from igrt_engine.registration.pose import LEVER_MM, posed, stepped

_LONGEST_STEP_MM = 10.0
_LEAST_EXPLAINED = 0.4
_PATCHES = 12  # a side: errors within one patch of an image are taken to go together


class Linearisation(NamedTuple):
    """Band-passed DRRs at a pose, and how they change with its six axes."""

    drrs: Tensor
    jacobian: Tensor  # [guess, view, 6, row, column]
    instruments: Tensor  # likewise
    bone_edges: Tensor  # how strongly the bones that are matched show in each pixel
    bones: Tensor  # the DRRs of those bones alone


class Rendered(NamedTuple):
    """As in `Linearisation`, without the derivatives."""

    drrs: Tensor
    bone_edges: Tensor
    bones: Tensor


class Iterate(NamedTuple):
    pose: Tensor  # after the step
    solved: Tensor  # [guess, 6], by least squares
    taken: Tensor  # [guess, 6], after acceleration
    covariance: Tensor  # [guess, 6, 6], of the pose

    @classmethod
    def before_first(cls, pose: Tensor) -> "Iterate":
        none = pose.new_zeros(len(pose), 6)
        return cls(pose, none, none, pose.new_zeros(len(pose), 6, 6))


class Agreement(NamedTuple):
    """Weighted NCC of the band-passed, contrast-normalised X-rays and DRRs."""

    views: Tensor  # [guess, view], over each whole image
    on_bone: Tensor  # [guess], where the bones that are matched show
    bone_alone: Tensor  # [guess, view], likewise but with those bones' own DRR, which no soft tissue can help to fit


def projections(
    operators: Operators, blocks: list[tuple[Block, Block]], pose: Tensor, rays: Tensor, size: int
) -> list[Tensor]:
    """[guess, 7, size, size], with Jacobians: of the body and then of its bones, for each view's pair of blocks."""
    each_view = posed(pose, rays).unflatten(0, (len(pose), -1)).unbind(1)
    return [
        operators.project_with_jacobian(block, its_rays, (size, size))
        for pair, its_rays in zip(blocks, each_view, strict=True)
        for block in pair
    ]


def linearise(projected: list[Tensor], mask: Tensor, soft_share: float) -> tuple[Linearisation, Tensor]:
    """From `projections`. And the Jacobian of the bones alone.

    `soft_share` of all other tissue joins the instruments, which steadies a step where little bone is in view.
    """
    stacked = torch.cat([part for each in projected for part in (each[:, :4], each[:, 4:] / LEVER_MM)], 1)
    filtered = band_pass(stacked.unflatten(1, (len(mask), -1)), mask[:, None])
    drrs, jacobian, alone, of_bone = filtered.split([1, 6, 1, 6], 2)
    instruments = torch.lerp(of_bone, jacobian, soft_share)
    return Linearisation(drrs[:, :, 0], jacobian, instruments, edge_strength(of_bone), alone[:, :, 0]), of_bone


def edge_strength(jacobian: Tensor) -> Tensor:
    return blur(jacobian[:, :, :3].square().sum(2), 2.5).sqrt()


def take_step(last: Iterate, xrays: Tensor, weights: Tensor, at: Linearisation, gain: float | None = None) -> Iterate:
    """`xrays` are band-passed, and `at` is the linearisation about `last.pose`."""
    return step_against(last, residual_of(xrays, at.drrs, weights), weights, at, gain)


def step_against(
    last: Iterate, residual: Tensor, weights: Tensor, at: Linearisation, gain: float | None = None
) -> Iterate:
    """Least squares falls short, and the more so the less the DRRs explain.

    With a `gain`, the step makes up for that, and is so many times as long where they explain all.
    """
    # Reweighting: each pixel counts by how well its neighbourhood is explained.
    trusted = weights / local_power(residual, weights, 2.5, floor=0.2)
    solved, covariance = _least_squares(at.instruments * trusted[:, :, None], at.jacobian, residual)
    if gain:
        solved = gain * solved / _explained(residual, at.drrs, trusted * at.bone_edges**2).clamp(_LEAST_EXPLAINED, 1)
    taken = _anderson_accelerated(solved, last)
    taken = taken * (_LONGEST_STEP_MM / taken.norm(dim=1, keepdim=True).clamp(min=_LONGEST_STEP_MM))
    return Iterate(stepped(last.pose, taken), solved, taken, covariance)


def residual_of(xrays: Tensor, drrs: Tensor, weights: Tensor) -> Tensor:
    """Band-passed X-rays, brought to the DRRs' local contrast, less those DRRs."""
    powers = local_power(torch.stack([drrs, xrays.expand_as(drrs)]), weights, weights.shape[-1] / 10)
    return xrays * (powers[0] / powers[1]).sqrt() - drrs


def extrapolated(images: Tensor, jacobian: Tensor, step: Tensor) -> Tensor:
    """The images after a [guess, 6] step, to first order."""
    return images + (step[:, None, None] @ jacobian.flatten(3)).view_as(images)


def agreement(xrays: Tensor, weights: Tensor, at: Rendered) -> Agreement:
    first, second, alone = contrast_normalised(torch.stack([xrays.expand_as(at.drrs), at.drrs, at.bones]), weights)
    on_edges = weights * at.bone_edges
    pooled = weighted_ncc(*(each.flatten(1, 2) for each in (first, second, on_edges)))
    found = weighted_ncc(first, second, weights), pooled, weighted_ncc(first, alone, on_edges)
    return Agreement(*(each.nan_to_num() for each in found))


def _explained(residual: Tensor, drrs: Tensor, weights: Tensor) -> Tensor:
    """[guess, 1]: the slope of the X-rays' regression on the DRRs, which is about the share of a step that is found."""
    weighted = (weights * drrs).flatten(1)
    return 1 + (weighted * residual.flatten(1)).sum(1, True) / ((weighted * drrs.flatten(1)).sum(1, True) + 1e-20)


def _least_squares(instruments: Tensor, jacobian: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    """The step, and its sandwich covariance: the scatter of what each patch of the images adds to it."""
    normal = (instruments.flatten(3) @ jacobian.flatten(3).mT).sum(1)
    scores = rebin(instruments * residual[:, :, None], (_PATCHES, _PATCHES)) * (residual.shape[-1] / _PATCHES) ** 2
    damping = 1e-6 * normal.diagonal(0, 1, 2).abs().mean(1)[:, None, None] + 1e-9
    # Not as a matrix product, which at this shape rounds differently on one thread and on two.
    votes = (_inverse(normal + damping * _eye(normal))[..., None] * scores.movedim(2, 1).flatten(2)[:, None]).sum(2)
    spread = votes - votes.mean(2, keepdim=True)
    return votes.sum(2), spread @ spread.mT


def _anderson_accelerated(solved: Tensor, last: Iterate) -> Tensor:
    """Steps that keep their direction are a slow approach, which the secant through the last two cuts short."""
    change = solved - last.solved
    secant = ((solved * change).sum(1) / (change.square().sum(1) + 1e-12)).clamp(-2, 0.5) * last.solved.any(1)
    return solved - secant[:, None] * (last.taken + change)


def _eye(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], device=like.device)


def _inverse(matrix: Tensor) -> Tensor:
    """Gauss-Jordan elimination, for nearly positive definite matrices. torch's solvers may wait on the host."""
    eye = _eye(matrix)
    both = torch.cat([matrix, eye.expand_as(matrix)], -1)
    for k in range(len(eye)):
        row = both[:, k, None] / both[:, k, k, None, None]
        both = both - (both[:, :, k, None] - eye[:, k, None]) * row
    return both[..., len(eye) :].nan_to_num(1e6, 1e6, -1e6)
