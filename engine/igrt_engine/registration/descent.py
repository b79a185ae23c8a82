"""Gauss-Newton at one size of image, for a batch of guesses, without a wait on the host.

A guess that has settled repeats its last turn. So a GPU can run a fixed number of turns and a CPU can stop early, with
one answer.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from igrt_engine.imaging.similarity import band_pass
from igrt_engine.projection import Block, Operators
from igrt_engine.projection.scan_ends import weights_within_scan
from igrt_engine.registration.gauss_newton import Iterate, Rendered, extrapolated, linearise, projections, take_step
from igrt_engine.registration.pose import posed
from igrt_engine.registration.pyramid import Binned
from igrt_engine.registration.skeleton import FADE_MM, Skeleton


@dataclass(frozen=True)
class Effort:
    """How the match is refined at one size of image. Each turn renders the CT once."""

    soft_share: float  # of soft tissue in the instruments
    settled_voxels: float  # a turn that moves less is the last
    gain: float | None  # as `take_step` has it


class Turn(NamedTuple):
    step: Iterate
    rendered: Rendered  # extrapolated along their Jacobians, to the pose after the step
    settled: Tensor  # [guess], 1 or 0
    onward: Iterate  # from which the next turn starts


@dataclass(frozen=True, eq=False)
class Descent:
    skeleton: Skeleton
    level: Binned
    effort: Effort
    xrays: Tensor  # band-passed
    weights: Tensor  # [guess, view, n, n]
    start: Iterate

    @classmethod
    def of(cls, skeleton: Skeleton, level: Binned, effort: Effort, poses: Tensor) -> "Descent":
        given = skeleton.device.operators, skeleton.ends, level.images, level.mask, level.ray_matrices, poses
        return cls(skeleton, level, effort, *skeleton.device.run(_begun, *given))

    def after(self, turns: int) -> Turn:
        device, level, start = self.skeleton.device, self.level, self.start
        ct, images = self.skeleton.level_for(level.pixel_mm), (self.xrays, self.weights, level.mask)
        blocks = [ct.along(beam) for beam in level.beams]
        for _ in range(turns):
            # A stage of its own, so that a beam which no graph was captured for costs a GPU only these few launches.
            projected = device.run(projections, device.operators, blocks, start.pose, level.ray_matrices, level.size)
            turn, all_settled = device.run(_turn, projected, ct.voxel_mm, self.effort, *images, start)
            if device.knows(all_settled):
                break
            start = turn.onward
        return turn


def _begun(
    operators: Operators, ends: Block, images: Tensor, mask: Tensor, rays: Tensor, poses: Tensor
) -> tuple[Tensor, Tensor, Iterate]:
    """The weights are smooth, and a descent moves by about a pixel, so they are kept throughout."""
    within_scan = weights_within_scan(operators, ends, posed(poses, rays), mask.shape[-1], FADE_MM)
    return band_pass(images, mask), mask * within_scan.unflatten(0, (len(poses), -1)), Iterate.before_first(poses)


def _turn(
    projected: list[Tensor],
    voxel_mm: float,
    effort: Effort,
    xrays: Tensor,
    weights: Tensor,
    mask: Tensor,
    start: Iterate,
) -> tuple[Turn, Tensor]:
    at, of_bones = linearise(projected, mask, effort.soft_share)
    step = take_step(start, xrays, weights, at, effort.gain)
    settled = step.taken.norm(dim=1) < effort.settled_voxels * voxel_mm
    onward = (torch.where(settled.view(-1, *[1] * (old.ndim - 1)), old, new) for old, new in zip(start, step))
    drrs, bones = extrapolated(at.drrs, at.jacobian, step.taken), extrapolated(at.bones, of_bones, step.taken)
    rendered = Rendered(drrs, at.bone_edges, bones)
    return Turn(step, rendered, settled.float(), Iterate(*onward)), settled.float().amin()
