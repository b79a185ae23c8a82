"""How today's patient differs from the planning CT."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from igrt_engine.geometry import Array, Grid, Transform


@dataclass(frozen=True, eq=False)
class Located:
    today_lps_mm: Array  # [point, 3], before any correction
    radius95_mm: Array  # [point]


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A rigid move of the whole patient, and a deformation within the patient.

    The field pulls. The tissue that lies at `rigid(x)` today was at `x + field(x)` in the planning CT.
    Beyond its grid the field keeps its edge value and the radius grows.
    """

    rigid: Transform  # planning LPS to itself
    grid: Grid  # of the maps, in x
    field_mm: Array  # [3, z, y, x] float32
    radius95_mm: Array  # [z, y, x] float32
    squeeze: Array  # on `grid.binned(2)`: the relative change in the density of lung, which keeps its mass

    def to_planning(self, today_lps_mm: ArrayLike) -> Array:
        """Where the tissue at [..., 3] points of today was in the planning CT."""
        places = self.rigid.inverse()(today_lps_mm)
        return places + _read(self.field_mm, self.grid.to_index(places))

    def radius_at(self, today_lps_mm: ArrayLike) -> Array:
        """The 95 % radius of whatever lies at [..., 3] points of today."""
        places = self.rigid.inverse()(today_lps_mm)
        return _read(self.radius95_mm[None], self.grid.to_index(places))[..., 0] + widening_mm(self.grid, places)

    def locate(self, planned_lps_mm: ArrayLike) -> Located:
        """Where [point, 3] planning points are today: the solution of x + field(x) = point, moved rigidly."""
        planned = np.asarray(planned_lps_mm, float).reshape(-1, 3)
        goal = self.grid.to_index(planned)
        to_index = self.grid.lps_to_index[:3, :3].T
        index = goal
        for _ in range(40):
            miss = goal - index - _read(self.field_mm, index) @ to_index
            if np.abs(miss).max(initial=0) < 1e-4:
                break
            index = index + 0.6 * miss
        today = self.rigid(self.grid.to_lps(index))
        # Where the field folds there is no single solution, and what is left over widens the radius.
        return Located(today, self.radius_at(today) + np.linalg.norm(miss * self.grid.spacing_mm, axis=-1))


def widening_mm(grid: Grid, places_lps_mm: Array) -> Array:
    """What a radius gains at [..., 3] places, for lying beyond the field's grid."""
    index = grid.to_index(places_lps_mm)
    return 0.25 * np.linalg.norm((index - index.clip(0, np.array(grid.shape[::-1]) - 1)) * grid.spacing_mm, axis=-1)


def _read(values: Array, index: Array) -> Array:
    """Trilinear samples of [channel, z, y, x] at [..., 3] (column, row, slice), repeating the edges."""
    from scipy.ndimage import map_coordinates

    where = index.reshape(-1, 3).T[::-1]
    channels = [map_coordinates(channel, where, float, order=1, mode="nearest") for channel in values]
    return np.stack(channels, -1).reshape(*index.shape[:-1], len(values))
