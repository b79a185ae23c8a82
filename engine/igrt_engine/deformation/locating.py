"""Where planning points are today, read on the device: `Anatomy.locate`, without fetching the field."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from igrt_engine.deformation.cube import FIELD, mm_to_cells
from igrt_engine.deformation.prepared import Cube
from igrt_engine.domain import Located
from igrt_engine.domain.anatomy import widening_mm
from igrt_engine.geometry import Array, Transform
from igrt_engine.runtime.backend import Device

_FARTHEST_MM = 1e4  # the field is the same from far nearer than this, and single precision still holds it


@dataclass(frozen=True, eq=False)
class Locating:
    """Work that has been asked of the device. The caller fetches `found` with whatever else it waits for."""

    cube: Cube
    planned_lps_mm: Array  # [point, 3]
    found: Tensor  # as `Operators.locate` gives it

    @classmethod
    def of(cls, planned_lps_mm: Array, cube: Cube, field_mm: Tensor, radius95_mm: Tensor, device: Device) -> "Locating":
        places_mm = np.ascontiguousarray((planned_lps_mm - cube.centre_lps_mm).T).clip(-_FARTHEST_MM, _FARTHEST_MM)
        given = field_mm, radius95_mm, mm_to_cells(FIELD, device.place), device.tensor(places_mm)
        return cls(cube, planned_lps_mm, device.operators.locate(*given))

    def located(self, found: Array, rigid: Transform) -> Located:
        places = self.planned_lps_mm + found[:3].T
        return Located(rigid(places), found[3] + widening_mm(self.cube.grid.binned(2), places))
