"""The CPU loop that back-projects images onto a density's gradient."""

from typing import Any

import numpy as np
from numba import prange

from igrt_engine.geometry import Array
from igrt_engine.projection.cpu.compiled import (
    apply,
    inlined,
    tent,
    threaded,
)
from igrt_engine.projection.cpu.lanes import (
    WIDTH,
    corners,
    load,
    ramp,
    store,
    total,
)


@threaded
def back_project_gradient(density: Array, images: Array, to_pixel: Array, pool: int, out: Array) -> None:
    """Slopes are central differences, one-sided at the edges."""
    nz, ny, nx = density.shape
    for block in prange(nz // pool):
        rimmed, sums = np.zeros((pool, pool, nx + 2 + WIDTH), np.float32), np.empty((3, nx + WIDTH), np.float32)
        for band in range(ny // pool):
            for line in range(pool * pool):
                k, j = line // pool, line % pool
                row, copy = density[block * pool + k, band * pool + j], rimmed[k, j]
                for done in range(0, nx, WIDTH):
                    store(copy, done + 1, load(row, done))
                copy[0], copy[nx + 1] = 2 * row[0] - row[1], 2 * row[nx - 1] - row[nx - 2]
            for view in range(len(images)):
                for done in range(0, nx, WIDTH):
                    x, y, z = _seen_slopes(density, rimmed, images[view], to_pixel[view], block, band, done)
                    store(sums[0], done, x)
                    store(sums[1], done, y)
                    store(sums[2], done, z)
                for axis in range(3):
                    for cell in range(nx // pool):
                        summed = np.float32(0)
                        for i in range(np.uint64(cell * pool), np.uint64((cell + 1) * pool)):
                            summed += sums[axis, i]
                        out[view, axis, block, band, cell] = summed * (1 / pool**3)


@inlined
def _seen_slopes(density: Array, rimmed: Array, image: Array, to_pixel: Array, block: int, band: int, done: int) -> Any:
    """Summed over the rows of one cube. `rimmed` holds those rows, each continued by a voxel at both ends."""
    (nz, ny, _), pool = density.shape, len(rimmed)
    x = y = z = ramp() * 0
    for k in range(block * pool, (block + 1) * pool):
        foot, head = max(k - 1, 0), min(k + 1, nz - 1)
        for j in range(band * pool, (band + 1) * pool):
            front, back, row = max(j - 1, 0), min(j + 1, ny - 1), rimmed[k - block * pool, j - band * pool]
            along_x = (load(row, done + 2) - load(row, done)) * 0.5
            along_y = (load(density[k, back], done) - load(density[k, front], done)) * (0.5 if back - front == 2 else 1)
            along_z = (load(density[head, j], done) - load(density[foot, j], done)) * (0.5 if head - foot == 2 else 1)
            u, v, w = apply(to_pixel, ramp() + done, j, k, 1.0)
            column, left, right, _, _ = tent(u / w, image.shape[1])
            line, upper, lower, _, _ = tent(v / w, image.shape[0])
            if total((along_x * along_x + along_y * along_y + along_z * along_z) * (left + right) * (upper + lower)):
                a, b, c, d = corners(image, column, line, line)
                seen = (a * left + b * right) * upper + (c * left + d * right) * lower
                x, y, z = x + seen * along_x, y + seen * along_y, z + seen * along_z
    return x, y, z
