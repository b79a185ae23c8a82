"""How far the network's deformation is believed."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from igrt_engine.deformation.constraints import squared_length
from igrt_engine.deformation.estimate import Estimate
from igrt_engine.errors import BackendError
from igrt_engine.geometry import Array
from igrt_engine.guidance.criteria import TissueCriteria
from igrt_engine.runtime.backend import Backend, Device


def tempered(estimate: Estimate, criteria: TissueCriteria, device: Device) -> tuple[Estimate, Tensor, Tensor]:
    """The field, falling back toward the bones where the network doubts itself; its 95 % radius; and that radius's sum,
    which is finite only if every value of both is.

    It falls back sooner when even the deformed CT explains the X-rays poorly, as after weeks in the abdomen:
    there the network chases gas and contrast that no deformation accounts for.
    """
    given = estimate.field_mm, estimate.expected_error_mm, estimate.agreement
    field_mm, radius_mm, total_mm = device.run(_doubted, *given, criteria)
    return replace(estimate, field_mm=field_mm), radius_mm, total_mm


def require_finite(total: Array, runtime: Backend) -> None:
    if not np.isfinite(total):
        raise BackendError(f"the network overflowed in {runtime.reason}; try another back end")


def _doubted(
    field_mm: Tensor, error_mm: Tensor, agreement: Tensor, criteria: TissueCriteria
) -> tuple[Tensor, Tensor, Tensor]:
    (poor, good), (least_mm, most_mm) = criteria.believed_at_agreement, criteria.believed_error_mm
    believed_mm = least_mm + (most_mm - least_mm) * ((agreement.min() - poor) / (good - poor)).clamp(0, 1)
    kept = (error_mm / believed_mm).square_().square_().add_(1).reciprocal_()
    dropped_mm2 = squared_length(field_mm).mul_((1 - kept).square_())
    radius_mm = (criteria.radius_per_expected_error * error_mm).square_().add_(dropped_mm2).sqrt_()
    return field_mm * kept, radius_mm, radius_mm.sum()
