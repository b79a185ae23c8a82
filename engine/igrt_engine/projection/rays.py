"""An imager's rays, and their integrals through a plain array. This needs no torch, so a window can call it."""

from collections.abc import Callable
from itertools import product

import numpy as np

from igrt_engine.geometry import Array, Grid, Imager, Transform
from igrt_engine.geometry.frames import affine

_ROWS_AT_ONCE = 32  # only one loop runs at a time, so a long projection must let the slices in between

RAY_PITCH = 4  # pixels between the rays on which a deformation is read: about one of its cells


def ray_matrix(imager: Imager, lps_to_room: Transform, origin_lps_mm: Array) -> Array:
    """An imager's [3, 4] ray matrix along the CT's axes, about a point of the CT."""
    to_lps = lps_to_room.inverse()
    directions = to_lps.matrix[:3, :3] @ np.linalg.inv(imager.matrix[:, :3])
    return np.column_stack([directions, to_lps(imager.source_room_mm) - origin_lps_mm])


def integrate(
    values: Array,
    grid: Grid,
    imager: Imager,
    lps_to_room: Transform,
    step_mm: float,
    *,
    endless: bool,
    wanted: Callable[[], bool] = lambda: True,
) -> Array:
    """The [row, column] line integrals of float32 values. Once they are no longer `wanted`, the rest stay zero."""
    from igrt_engine.projection.cpu import compiled, ray_loops  # loads numba

    assert imager.shape
    compiled.check_shape(values.shape)
    origin = lps_to_room.inverse()(np.zeros(3))
    to_index, rays = (grid.lps_to_index @ affine(np.eye(3), origin))[:3], ray_matrix(imager, lps_to_room, origin)
    corners = grid.to_lps(list(product(*((-1, size) for size in values.shape[::-1]))))
    reach_mm = float(np.linalg.norm(corners - origin, axis=1).max())
    out = np.zeros(imager.shape, np.float32)
    for first in range(0, len(out), _ROWS_AT_ONCE):
        if wanted():
            strip = rays + np.outer(first * rays[:, 1], [0, 0, 1, 0])
            geometry = to_index, strip[None], float(step_mm), reach_mm, endless
            compiled.run(
                ray_loops.project, np.ascontiguousarray(values), *geometry, out[None, first : first + _ROWS_AT_ONCE]
            )
    return out
