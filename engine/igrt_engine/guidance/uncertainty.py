"""How far the network's deformation is believed."""

from dataclasses import replace

import torch
from torch import Tensor

from igrt_engine.deformation.estimate import Estimate
from igrt_engine.guidance.criteria import TissueCriteria
from igrt_engine.runtime.backend import Device


def tempered(estimate: Estimate, criteria: TissueCriteria, device: Device) -> tuple[Estimate, Tensor]:
    """The field, falling back toward the bones where the network doubts itself, and its 95 % radius.

    It falls back sooner when even the deformed CT explains the X-rays poorly, as after weeks in the abdomen:
    there the network chases gas and contrast that no deformation accounts for.
    """
    given = estimate.field_mm, estimate.expected_error_mm, estimate.agreement
    field_mm, radius_mm = device.run(_doubted, *given, criteria)
    return replace(estimate, field_mm=field_mm), radius_mm


def _doubted(field_mm: Tensor, error_mm: Tensor, agreement: Tensor, criteria: TissueCriteria) -> tuple[Tensor, Tensor]:
    (poor, good), (least_mm, most_mm) = criteria.believed_at_agreement, criteria.believed_error_mm
    believed_mm = least_mm + (most_mm - least_mm) * ((agreement.min() - poor) / (good - poor)).clamp(0, 1)
    doubt = (error_mm / believed_mm).square().square()
    dropped_mm = (field_mm * field_mm).sum(0).sqrt() * doubt / (1 + doubt)
    radius_mm = torch.hypot(criteria.radius_per_expected_error * error_mm, dropped_mm)
    return field_mm / (1 + doubt), radius_mm
