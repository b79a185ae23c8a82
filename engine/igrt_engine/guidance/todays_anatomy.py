"""The deformation, brought into line with all that was measured after it, so that the volume and contours agree."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from igrt_engine.deformation import constraints
from igrt_engine.deformation.constraints import Box, TargetMove, UncertainField
from igrt_engine.deformation.cube import Squeezing
from igrt_engine.deformation.tissue_priors import TissuePriors
from igrt_engine.deformation.unfollowed import Unfollowed
from igrt_engine.domain import Basis
from igrt_engine.geometry import Array
from igrt_engine.geometry.frames import affine
from igrt_engine.guidance.criteria import TissueCriteria
from igrt_engine.guidance.planned_targets import PlannedTarget
from igrt_engine.guidance.prepared import PreparedPatient
from igrt_engine.guidance.targets import Finding
from igrt_engine.guidance.today import Today
from igrt_engine.guidance.uncertainty import Maps
from igrt_engine.projection import Operators
from igrt_engine.projection.transfers import uploaded_together


class _Bones(NamedTuple):
    """The region that the couch aligns."""

    share: Tensor  # of each cell
    box: Box
    to_planning: Tensor
    couch_mm_and_unbent: Tensor


def constrained(patient: PreparedPatient, today: Today, findings: tuple[Finding, ...]) -> Maps:
    """The estimate with rigid bones and each target where it was found, and its 95 % radius."""
    device, couch, centre = patient.skeleton.device, today.couch, patient.guided.cube.centre_lps_mm
    unmoved = today.estimate.rigid.inverse()

    def in_cube(to_planning: Array) -> Array:
        return affine(np.eye(3), -centre) @ to_planning @ affine(np.eye(3), centre)

    def on_device(box: Box, *numbers: ArrayLike) -> tuple[Box, list[Tensor]]:
        """A graph has one shape, and a GPU hardly notices the other cells."""
        return Box() if device.graphs else box, uploaded_together(device.place, *numbers)

    def move_of(planned: PlannedTarget, finding: Finding) -> TargetMove:
        target, sizes_mm = finding.target, (finding.size_mm, max(finding.size_mm, finding.carried_mm))
        ends_mm = unmoved(np.array([today.expected[planned].today_lps_mm, target.today_mm])) - centre
        to_planning: Array = np.eye(4) if finding.to_planning is None else in_cube(finding.to_planning)
        radii_mm = target.radius95_mm, max(target.radius95_mm, finding.edge_radius95_mm)
        flags = finding.to_planning is not None, target.basis is not Basis.BONE
        box = constraints.box_of_target(ends_mm, *sizes_mm)
        box, numbers = on_device(box, to_planning[:3], ends_mm, sizes_mm, radii_mm, flags)
        return TargetMove(box, *numbers)

    pose = in_cube(couch.to_planning)
    box = constraints.box_of_region(couch.prepared.rigid_corners_mm, pose)
    box, numbers = on_device(box, pose[:3], [couch.couch_radius95_mm, couch.pooled.unbent])
    bones, moves = _Bones(couch.prepared.rigid, box, *numbers), tuple(map(move_of, patient.targets, findings))
    field = UncertainField(today.believed.field.field_mm, today.believed.radius95_mm)
    known = device.operators, patient.priors, patient.criteria.tissue, len(today.views)
    return device.run(_constrained, *known, field, today.estimate.unfollowed, bones, moves)


def _constrained(
    operators: Operators,
    priors: TissuePriors,
    criteria: TissueCriteria,
    views: int,
    field: UncertainField,
    unfollowed: Unfollowed,
    bones: _Bones,
    moves: tuple[TargetMove, ...],
) -> Maps:
    # The network starts from the match, and with one view it cannot mend the match's error in depth.
    (couch_mm, unbent), widened = bones.couch_mm_and_unbent, torch.hypot if views == 1 else torch.maximum
    moved_mm = _moved_by_itself_mm(operators, priors, criteria, field.field_mm, unfollowed)
    radius_mm2 = widened(field.radius95_mm, couch_mm).square_().addcmul_(moved_mm, moved_mm)
    given = priors.rigid * unbent, bones.share, bones.to_planning, bones.box
    field = constraints.with_rigid_bones(field.field_mm, radius_mm2, *given)
    for move in moves:
        constraints.move_target(field, priors.bony, move)
    total = field.field_mm.sum((1, 2, 3)).sum() + field.radius95_mm.sum()
    return Maps(Squeezing.of(field.field_mm), field.radius95_mm, total)


def _moved_by_itself_mm(
    operators: Operators, priors: TissuePriors, criteria: TissueCriteria, field_mm: Tensor, unfollowed: Unfollowed
) -> Tensor:
    """How far each cell may have moved by itself: without a trace, by the planning CT, or with one, as it is today."""
    unseen_mm = priors.breathing * (criteria.unseen_breathing_mm - criteria.unseen_mm)
    unseen_mm = constraints.unseen_motion_mm(
        operators, field_mm, unseen_mm.add_(criteria.unseen_mm).mul_(priors.unseen)
    )
    signs = zip(unfollowed, (criteria.misfit, criteria.missing_detail))
    first, second = ((sign - usual).mul_(criteria.misfit_mm / (sure - usual)) for sign, (usual, sure) in signs)
    return torch.maximum(unseen_mm, torch.maximum(first, second).clamp_(0, criteria.misfit_mm))
