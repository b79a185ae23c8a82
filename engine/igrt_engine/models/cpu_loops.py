"""The CPU loops of the guided network. Maps have their channels last, as float32 or as the bits of bfloat16."""

import numpy as np
from numba import prange

from igrt_engine.geometry import Array
from igrt_engine.projection.cpu.banded_loops import TILE, product_tile
from igrt_engine.projection.cpu.compiled import apply, clamp, inlined, threaded
from igrt_engine.projection.cpu.lanes import WIDTH, larger, load, ramp, store

LEVELS = 255
_PARTS = 16  # into which a map is cut, for the threads


@threaded
def rectify_to_bytes(cells: Array, gains: Array, out: Array) -> float:
    """[cell, channel] times each channel's gain, as whole steps from 0 to the largest. Returns the size of a step."""
    count, channels = cells.shape
    peaks = np.empty((_PARTS, WIDTH), np.float32)
    for part in prange(_PARTS):
        peak = ramp() * 0
        for cell in range(part * count // _PARTS, (part + 1) * count // _PARTS):
            highest = ramp() * 0
            for channel in range(0, channels, WIDTH):
                highest = larger(load(cells[cell], channel) * load(gains, channel), highest)
            peak = larger(highest, peak)
        store(peaks[part], 0, peak)
    largest = 1e-12
    for part in range(_PARTS):
        for number in range(WIDTH):
            largest = max(largest, peaks[part, number])
    per_step = LEVELS / largest
    for part in prange(_PARTS):
        for cell in range(part * count // _PARTS, (part + 1) * count // _PARTS):
            for channel in range(0, channels, WIDTH):
                steps = load(cells[cell], channel) * (load(gains, channel) * per_step)
                store(out[cell], channel, clamp(steps + 0.5, 0, LEVELS))
    return largest / LEVELS


@inlined
def _read(maps: Array, to_features: Array, i: int, j: int, k: int, out: Array) -> None:
    """All channels of a [row, column, channel] map with a rim of zeros, where a query projects."""
    u, v, w = apply(to_features, i, j, k, 1.0)
    u, v = min(max(1 + u / w, 0.0), maps.shape[1] - 1.0), min(max(1 + v / w, 0.0), maps.shape[0] - 1.0)
    column, row = max(min(int(u), maps.shape[1] - 2), 0), max(min(int(v), maps.shape[0] - 2), 0)
    u, v = u - column, v - row
    for at in range(0, len(out), WIDTH):
        near = load(maps[row, column], at) * (1 - u) + load(maps[row, column + 1], at) * u
        far = load(maps[row + 1, column], at) * (1 - u) + load(maps[row + 1, column + 1], at) * u
        store(out, at, near * (1 - v) + far * v)


@threaded
def queries(
    maps: Array,
    state: Array,
    gradients: Array,
    axes: Array,
    to_features: Array,
    features: int,
    shifts: int,
    stem: Array,
    out: Array,
) -> None:
    """`GuidedNetwork.queries` for one patient and two views, in one pass. `out` is [z, y, x, width].

    The rows of `stem` weigh what is pooled, then each cell of the state that a query holds, and last a one.
    """
    slices, rows, columns, width = out.shape
    slopes = gradients.shape[1]
    first_lifted = 2 * features
    first_slope = first_lifted + 3 * shifts
    first_cell = first_slope + 2 * slopes
    for k in prange(slices):
        inputs, read = np.ones((columns, len(stem)), np.float32), np.empty((2, columns, maps.shape[3]), np.float32)
        for j in range(rows):
            for view in range(2):
                for i in range(columns):
                    _read(maps[view], to_features[view], i, j, k, read[view, i])
            for i in range(columns):
                for at in range(0, features, WIDTH):
                    a, b = load(read[0, i], at), load(read[1, i], at)
                    store(inputs[i, :features], at, larger(a, b))
                    store(inputs[i, features:first_lifted], at, (a + b) * 0.5)
            for shift in range(shifts):
                across, along = np.uint64(features + shift), np.uint64(features + shifts + shift)
                for axis in range(3):
                    (r0, u0), (r1, u1) = (axes[0, 1, axis], axes[0, 2, axis]), (axes[1, 1, axis], axes[1, 2, axis])
                    to = np.uint64(first_lifted + 3 * shift + axis)
                    for i in range(columns):
                        one = read[0, i, across] * r0 + read[0, i, along] * u0
                        inputs[i, to] = one + read[1, i, across] * r1 + read[1, i, along] * u1
            for slope in range(slopes):
                one, other = gradients[0, slope, k, j], gradients[1, slope, k, j]
                mean, spread = np.uint64(first_slope + slope), np.uint64(first_slope + slopes + slope)
                for i in range(columns):
                    inputs[i, mean], inputs[i, spread] = (one[i] + other[i]) * np.float32(0.5), abs(one[i] - other[i])
            for line in range(4 * len(state)):
                cells, to = state[line // 4, 2 * k + line // 2 % 2, 2 * j + line % 2], first_cell + 2 * line
                for i in range(columns):
                    inputs[i, np.uint64(to)], inputs[i, np.uint64(to + 1)] = cells[2 * i], cells[2 * i + 1]
            for i in range(0, columns, TILE):
                for channel in range(0, width, WIDTH):
                    product_tile(inputs, stem, i, channel, (0, len(stem)), out[k, j])
