"""How far the network's deformation is believed."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from igrt_engine.deformation.constraints import squared_length
from igrt_engine.deformation.cube import Squeezing
from igrt_engine.deformation.estimate import Estimate
from igrt_engine.errors import BackendError
from igrt_engine.geometry import Array
from igrt_engine.guidance.criteria import TissueCriteria
from igrt_engine.runtime.backend import Backend, Device


class Maps(NamedTuple):
    """Those of an `Anatomy`, on the device."""

    field: Squeezing
    radius95_mm: Tensor
    total: Tensor  # finite only if every value of those is


def tempered(estimate: Estimate, criteria: TissueCriteria, device: Device) -> Maps:
    """The field, falling back toward the bones where the network doubts itself, and its 95 % radius.

    It falls back sooner when even the deformed CT explains the X-rays poorly, as after weeks in the abdomen:
    there the network chases gas and contrast that no deformation accounts for.
    """
    return device.run(_doubted, estimate.field_mm, estimate.expected_error_mm, estimate.agreement, criteria)


def require_finite(total: Array, runtime: Backend) -> None:
    if not np.isfinite(total):
        raise BackendError(f"the network overflowed in {runtime.reason}; try another back end")


def _doubted(field_mm: Tensor, error_mm: Tensor, agreement: Tensor, criteria: TissueCriteria) -> Maps:
    (poor, good), (least_mm, most_mm) = criteria.believed_at_agreement, criteria.believed_error_mm
    believed_mm = least_mm + (most_mm - least_mm) * ((agreement.min() - poor) / (good - poor)).clamp(0, 1)
    kept = (error_mm / believed_mm).square_().square_().add_(1).reciprocal_()
    dropped_mm2 = squared_length(field_mm).mul_((1 - kept).square_())
    radius_mm = (criteria.radius_per_expected_error * error_mm).square_().add_(dropped_mm2).sqrt_()
    return Maps(Squeezing.of(field_mm * kept), radius_mm, radius_mm.sum())
