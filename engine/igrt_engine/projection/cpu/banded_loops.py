"""The CPU loops that multiply images by banded matrices, and skip the zeros.

A matrix comes with its `bands`: for each tile of its rows, the first column that is used and the one after the last.
"""

from typing import Any

import numpy as np
from numba import prange

from igrt_engine.geometry import Array
from igrt_engine.projection.cpu.compiled import inlined, threaded
from igrt_engine.projection.cpu.lanes import WIDTH, load, ramp, store

TILE = 8  # rows that are summed at once, which keeps the processor's multipliers busy
_STRIP = 16 * WIDTH  # columns in one job


def bands_of(matrix: Array, tile: int) -> Array:
    used = np.add.reduceat(matrix != 0, np.arange(0, len(matrix), tile)) > 0
    return np.stack([used.argmax(1), used.shape[1] - used[:, ::-1].argmax(1)], 1)


@inlined
def product_tile(left: Array, right: Array, row: int, column: int, band: Any, out: Array) -> None:
    """TILE rows and WIDTH columns of left @ right. Rows past the end repeat the last one."""
    end = len(out) - 1
    r0, r1, r2, r3 = row, min(row + 1, end), min(row + 2, end), min(row + 3, end)
    r4, r5, r6, r7 = min(row + 4, end), min(row + 5, end), min(row + 6, end), min(row + 7, end)
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = ramp() * 0
    for k in range(np.uint64(band[0]), np.uint64(band[1])):  # unsigned, so that no index is tested for its sign
        x = load(right[k], column)
        s0, s1, s2, s3 = s0 + x * left[r0, k], s1 + x * left[r1, k], s2 + x * left[r2, k], s3 + x * left[r3, k]
        s4, s5, s6, s7 = s4 + x * left[r4, k], s5 + x * left[r5, k], s6 + x * left[r6, k], s7 + x * left[r7, k]
    store(out[r0], column, s0)
    store(out[r1], column, s1)
    store(out[r2], column, s2)
    store(out[r3], column, s3)
    store(out[r4], column, s4)
    store(out[r5], column, s5)
    store(out[r6], column, s6)
    store(out[r7], column, s7)


@threaded
def both_ways(images: Array, down: Array, down_bands: Array, across: Array, across_bands: Array, out: Array) -> None:
    """down @ image @ across. The bands of `across` are those of its transpose, in tiles of WIDTH."""
    tiles = len(down_bands)
    for job in prange(len(images) * tiles):
        image, tile = job // tiles, job % tiles
        first, last = tile * TILE, min(tile * TILE + TILE, len(down))
        between = np.empty((last - first, images.shape[2]), np.float32)
        for column in range(0, images.shape[2], WIDTH):
            product_tile(down[first:last], images[image], 0, column, down_bands[tile], between)
        for column in range(0, out.shape[2], WIDTH):
            product_tile(between, across, 0, column, across_bands[column // WIDTH], out[image, first:last])


@threaded
def downward(images: Array, down: Array, down_bands: Array, out: Array) -> None:
    """down @ image."""
    strips = (out.shape[2] + _STRIP - 1) // _STRIP
    for job in prange(len(images) * strips):
        image, first = job // strips, job % strips * _STRIP
        for tile in range(len(down_bands)):
            for column in range(first, min(first + _STRIP, out.shape[2]), WIDTH):
                product_tile(down, images[image], tile * TILE, column, down_bands[tile], out[image])
