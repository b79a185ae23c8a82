"""Writing into the field what was measured more closely than the network can: rigid bone, and a target's own move.

The field pulls, so each constraint is a [3, 4] matrix from a place today to its place in the planning CT. Both are in
the cube's frame, with the move of the whole skeleton taken out. A constraint is worked out only in a box of cells that
holds all that it changes, and is written into the tensors that it is given.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from igrt_engine.deformation.cube import FIELD, FIELD_MM, SIDE_MM, cells_to_mm, mm_to_cells
from igrt_engine.geometry import Array, apply_affine
from igrt_engine.projection import DeformationField, Operators
from igrt_engine.projection.reference import lattice, sample

_SHORTEST_TAPER_MM = 12.0
_CELLS_AROUND_MM = 3**0.5 * FIELD_MM  # holds all the cells from which the field at one place is read


class UncertainField(NamedTuple):
    field_mm: Tensor  # [3, 64³]
    radius95_mm: Tensor  # [64³]


class Box(NamedTuple):
    """The first cell along x, y and z, and the one after the last."""

    firsts: tuple[int, ...] = (0, 0, 0)
    ends: tuple[int, ...] = (FIELD, FIELD, FIELD)

    @classmethod
    def around(cls, places_mm: Array, margin_mm: float = 0.0) -> "Box":
        """Every cell whose centre lies within the margin of the bounds of [n, 3] places, and at least one."""
        bounds_mm = np.array([places_mm.min(0) - margin_mm, places_mm.max(0) + margin_mm])
        firsts, lasts = ((bounds_mm + SIDE_MM / 2) / FIELD_MM).clip(0, FIELD - 1).astype(int)
        return cls(tuple(firsts.tolist()), tuple((lasts + 1).tolist()))

    def of(self, cells: Tensor) -> Tensor:
        (x, y, z), (x_end, y_end, z_end) = self
        return cells[..., z:z_end, y:y_end, x:x_end]


class TargetMove(NamedTuple):
    """A target lies at `ends_mm[1]`, where the field had it at `ends_mm[0]`."""

    box: Box
    to_planning: Tensor
    ends_mm: Tensor
    sizes_mm: Tensor  # the radii of the target, and of the soft tissue that moved with it
    radii95_mm: Tensor  # of its centre and its surface
    measured_and_held: Tensor  # each 1 or 0: whether its move was measured, and whether the bone around it stays


def squared_length(vectors: Tensor) -> Tensor:
    """Of [3, ...] vectors."""
    x, y, z = vectors
    return (x * x).addcmul_(y, y).addcmul_(z, z)


def unseen_motion_mm(operators: Operators, field_mm: Tensor, unseen_mm: Tensor) -> Tensor:
    """How far each cell may have moved by itself without a trace, from a map of that in the planning CT."""
    same = torch.eye(3, 4, device=field_mm.device)
    return operators.warp(unseen_mm, DeformationField(field_mm, same, field_mm.new_zeros(2, 2, 2), same, FIELD_MM))


def corners_of(region: Array) -> Array:
    """[8, 3] of a box outside which a [64³] map is zero, wherever it is read. The map goes on beyond its edges."""
    used = [np.flatnonzero(region.any(axes)) for axes in ((0, 1), (0, 2), (1, 2))]
    first, last = np.array([each[[0, -1]] if len(each) else [1, 1] for each in used]).T
    cells = np.where(first > 0, first - 1, -FIELD), np.where(last < FIELD - 1, last + 1, 2 * FIELD)
    return (np.array(list(product(*zip(*cells)))) + 0.5) * FIELD_MM - SIDE_MM / 2


def box_of_region(corners_mm: Array, to_planning: Array) -> Box:
    """`to_planning` is [4, 4] here."""
    return Box.around(apply_affine(np.linalg.inv(to_planning), corners_mm))


def with_rigid_bones(
    field_mm: Tensor, radius95_mm2: Tensor, elsewhere: Tensor, region: Tensor, pose: Tensor, box: Box
) -> UncertainField:
    """The `region` takes its `pose`, and the share `elsewhere` of other bone follows the whole skeleton.

    The radius is given squared. This makes new tensors.
    """
    planned = _through(pose, places := box.of(_places(pose.device)))
    index = _through(mm_to_cells(FIELD, pose.device), planned).movedim(0, -1)
    within = sample(region[None, None], index[None], "border")[0, 0]
    # Far from the region the network may have been right about a bend, so the radius covers what is dropped there.
    dropped_mm2 = squared_length(field_mm).mul_(elsewhere).mul_(elsewhere)
    box.of(dropped_mm2).mul_((1 - within).square())
    rigid_mm = field_mm * (1 - elsewhere)
    box.of(rigid_mm).lerp_(planned - places, within)
    return UncertainField(rigid_mm, dropped_mm2.add_(radius95_mm2).sqrt_())


def box_of_target(ends_mm: Array, size_mm: float, carried_mm: float) -> Box:
    taper_mm = max(2 * float(np.linalg.norm(ends_mm[1] - ends_mm[0])), _SHORTEST_TAPER_MM)
    return Box.around(ends_mm, max(carried_mm + FIELD_MM / 2 + taper_mm, size_mm + FIELD_MM))


def move_target(field: UncertainField, bony: Tensor, move: TargetMove) -> None:
    """All of the way between its two ends is rewritten, so that the target does not show twice.

    The tissue around it gives way, but for bone that is held, such as the ribs beside a tumour.
    A target whose move was not measured stays where it is, and only widens the radius around it.
    """
    box, (size_mm, carried_mm), (measured, held) = move.box, move.sizes_mm, move.measured_and_held
    places = box.of(_places(bony.device))
    start, end = move.ends_mm[..., None, None, None]
    way, from_start = end - start, places - start
    length_mm2 = way.square().sum()
    along = ((from_start * way).sum(0) / (length_mm2 + 1e-6)).clamp(0, 1)
    outside_mm = squared_length(from_start - along * way).sqrt() - (carried_mm + FIELD_MM / 2)
    share = (1 - outside_mm / (2 * length_mm2.sqrt()).clamp(min=_SHORTEST_TAPER_MM)).clamp(0, 1)
    distance_mm = squared_length(places - end).sqrt()
    share = share * share * (3 - 2 * share) * (1 - held * box.of(bony))
    share = measured * torch.maximum(share, (distance_mm < _CELLS_AROUND_MM).float())
    box.of(field.field_mm).lerp_(_through(move.to_planning, places) - places, share)

    radius95_mm, outward = box.of(field.radius95_mm), distance_mm / size_mm.clamp(min=_CELLS_AROUND_MM)
    own_mm = torch.where(outward < 1, torch.lerp(move.radii95_mm[0], move.radii95_mm[1], outward), radius95_mm)
    widened_mm = torch.maximum(radius95_mm, move.radii95_mm[0] * (distance_mm < size_mm + FIELD_MM))
    radius95_mm.copy_(torch.lerp(widened_mm, own_mm, measured))


@cache
def _places(device: torch.device) -> Tensor:
    """[3, 64³]."""
    return lattice(cells_to_mm(FIELD, device)[:3], (FIELD,) * 3).movedim(-1, 0).contiguous()


def _through(matrix: Tensor, places: Tensor) -> Tensor:
    """A [3, 4] matrix applied to [3, z, y, x] places."""
    x, y, z, shift = matrix.mT[..., None, None, None]
    return torch.addcmul(shift, x, places[0]).addcmul_(y, places[1]).addcmul_(z, places[2])
