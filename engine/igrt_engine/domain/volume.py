"""A CT, real or estimated."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from igrt_engine.geometry import Array, Grid

AIR_HU = -1000
_REACH_MM = 450.0


@dataclass(frozen=True, eq=False)
class Volume:
    hu: Array  # [z, y, x], int16 or float32, finite
    grid: Grid


def in_reach(ct: Volume, isocentre_lps_mm: ArrayLike) -> Volume:
    """The slices that an imager's rays can meet. A scan of the whole body has many more."""
    middle, reach = ct.grid.to_index(isocentre_lps_mm)[2], _REACH_MM / ct.grid.spacing_mm[2]
    first = int(np.clip(middle - reach, 0, len(ct.hu) - 2))
    hu = ct.hu[first : first + int(2 * reach) + 2]
    return Volume(hu, ct.grid.sliced(first, len(hu)))


def matter_corners_lps_mm(ct: Volume) -> Array:
    """The [8, 3] corners of the box of voxels that holds all of a scan but the air around it."""
    matter = ct.hu.max(0) > -900
    rows, columns = (np.flatnonzero(matter.any(axis))[[0, -1]] for axis in (1, 0))
    return ct.grid.to_lps(list(product(columns, rows, (0, len(ct.hu) - 1))))
