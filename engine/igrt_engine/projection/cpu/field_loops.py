"""The CPU loops that work with a deformation."""

from typing import Any

import numpy as np
from numba import njit, prange

from igrt_engine.geometry import Array
from igrt_engine.projection.cpu.compiled import (
    Lanes,
    apply,
    clamp,
    fading,
    held,
    inlined,
    rays,
    sample_range,
    threaded,
)
from igrt_engine.projection.cpu.lanes import WIDTH, below, larger, load, ramp, root, store, total
from igrt_engine.projection.materials import lung_ramp

_lung_ramp = inlined(lung_ramp)


@inlined
def _lung_share(density: Lanes) -> Lanes:
    return clamp(_lung_ramp(density), 0, 1)


@inlined
def _inside(at: Lanes, size: int) -> Lanes:
    return below(-0.501, at) * below(at, size - 0.499)


@threaded
def resample(
    volume: Array,
    to_index: Array,
    air: float,
    water: float,
    endless: bool,
    field: Array,
    to_field: Array,
    field_to_index: Array,
    squeeze: Array,
    to_squeeze: Array,
    out: Array,
) -> None:
    """Read `volume` through a matrix and, unless `field` is empty, a deformation.

    Air is whatever the matrix alone puts outside, so a deformation opens no holes at the edges of the scan.
    """
    slices, rows, columns = out.shape
    nz, ny, nx = volume.shape
    for job in prange(slices * rows):
        k, j = job // rows, job % rows
        line = out[k, j]
        for done in range(0, columns, WIDTH):
            i = ramp() + done
            x, y, z = apply(to_index, i, j, k, 1.0)
            inside = _inside(x, nx) * _inside(y, ny) * larger(_inside(z, nz), endless)
            if field.size:
                u, v, w = apply(to_field, i, j, k, 1.0)
                u, v, w = held(field[0], u, v, w), held(field[1], u, v, w), held(field[2], u, v, w)
                u, v, w = apply(field_to_index, u, v, w, 0.0)
                x, y, z = x + u, y + v, z + w
            value = held(volume, x, y, z) - air
            if field.size:
                lung = _lung_share(value / (water - air))
                if total(lung):
                    u, v, w = apply(to_squeeze, i, j, k, 1.0)
                    value = value * (1 + held(squeeze, u, v, w) * lung)
            store(line, done, value * inside + air)


@inlined
def _pulled(to_index: Array, maps: Any, nearest: Any, along: Any, depth: float) -> tuple[Lanes, ...]:
    """The voxel that the deformation brings to this depth of the rays, and the squeeze there."""
    field, to_field, squeeze, to_squeeze = maps
    x, y, z = nearest[0] + along[0] * depth, nearest[1] + along[1] * depth, nearest[2] + along[2] * depth
    u, v, w = apply(to_squeeze, x, y, z, 1.0)
    more = held(squeeze, u, v, w)
    u, v, w = apply(to_field, x, y, z, 1.0)
    x, y, z = x + held(field[0], u, v, w), y + held(field[1], u, v, w), z + held(field[2], u, v, w)
    x, y, z = apply(to_index, x, y, z, 1.0)
    return x, y, z, more


@inlined
def _stretch(volume: Array, near: Any, far: Any, samples: int) -> Lanes:
    summed = ramp() * 0
    for number in range(samples):
        b = (number + 0.5) / samples
        a = 1 - b
        value = held(volume, near[0] * a + far[0] * b, near[1] * a + far[1] * b, near[2] * a + far[2] * b)
        summed = summed + value * (1 + (near[3] * a + far[3] * b) * _lung_share(value))
    return summed


@threaded
def layers(
    volume: Array,
    to_index: Array,
    ray_matrices: Array,
    step: float,
    reach: float,
    stretches: int,
    samples: int,
    field: Array,
    to_field: Array,
    squeeze: Array,
    to_squeeze: Array,
    out: Array,
) -> None:
    views, count, rows, columns = out.shape
    length = step * samples
    for job in prange(views * rows):
        view, row = job // rows, job % rows
        maps = field, to_field, squeeze, to_squeeze
        for column in range(0, columns, WIDTH):
            nearest, along = rays(ray_matrices[view], column, row)
            start = apply(to_index, nearest[0], nearest[1], nearest[2], 1.0)
            rate = apply(to_index, along[0], along[1], along[2], 0.0)
            first, last = sample_range(volume.shape, start, rate, length, round(reach / length) * length, True)
            far = _pulled(to_index, maps, nearest, along, first * length)
            for number in range(first, last):
                near, far = far, _pulled(to_index, maps, nearest, along, (number + 1) * length)
                x, y = start[0] + rate[0] * ((number + 0.5) * length), start[1] + rate[1] * ((number + 0.5) * length)
                weight = _inside(x, volume.shape[2]) * _inside(y, volume.shape[1]) * step
                line = out[view, min(max(number // stretches + count // 2, 0), count - 1), row]
                store(line, column, load(line, column) + _stretch(volume, near, far, samples) * weight)


@inlined
def _solved(field: Array, per_mm: Array, x: Lanes, y: Lanes, z: Lanes, near_mm: float) -> tuple[Lanes, ...]:
    """The shift in millimetres from an index p to the x for which x + field(x) = p, and by how much that misses."""
    a = b = c = miss = ramp() * 0
    for _step in range(40):
        u, v, w = apply(per_mm, a, b, c, 0.0)
        u, v, w = x + u, y + v, z + w
        u, v, w = a + held(field[0], u, v, w), b + held(field[1], u, v, w), c + held(field[2], u, v, w)
        a, b, c, miss = a - 0.6 * u, b - 0.6 * v, c - 0.6 * w, u * u + v * v + w * w
        if total(miss) < near_mm * near_mm:
            break
    return a, b, c, root(miss)


@threaded
def solve(field: Array, to_field: Array, per_mm: Array, out: Array) -> None:
    """For each point p of a lattice, the [3, z, y, x] shift in millimetres to the x for which x + field(x) = p."""
    _, slices, rows, columns = out.shape
    for job in prange(slices * rows):
        k, j = job // rows, job % rows
        for done in range(0, columns, WIDTH):
            x, y, z = apply(to_field, ramp() + done, j, k, 1.0)
            a, b, c, _miss = _solved(field, per_mm, x, y, z, 0.01)
            store(out[0, k, j], done, a)
            store(out[1, k, j], done, b)
            store(out[2, k, j], done, c)


@njit(cache=True, nogil=True, error_model="numpy")
def locate(field: Array, radius: Array, to_field: Array, places: Array, out: Array) -> None:
    for done in range(0, places.shape[1], WIDTH):
        x, y, z = apply(to_field, load(places[0], done), load(places[1], done), load(places[2], done), 1.0)
        a, b, c, miss = _solved(field, to_field, x, y, z, 0.0005)
        u, v, w = apply(to_field, a, b, c, 0.0)
        store(out[0], done, a)
        store(out[1], done, b)
        store(out[2], done, c)
        store(out[3], done, held(radius, x + u, y + v, z + w) + miss)


@threaded
def back_project_gradient(density: Array, images: Array, to_pixel: Array, pool: int, out: Array) -> None:
    nz, ny, nx = density.shape
    for block in prange(nz // pool):
        seen, sums = np.empty(nx, np.float32), np.empty((3, nx), np.float32)
        for view in range(len(images)):
            image = images[view : view + 1]
            for band in range(ny // pool):
                sums[:] = 0
                for k in range(block * pool, (block + 1) * pool):
                    for j in range(band * pool, (band + 1) * pool):
                        for done in range(0, nx, WIDTH):
                            u, v, w = apply(to_pixel[view], ramp() + done, j, k, 1.0)
                            store(seen, done, fading(image, u / w, v / w, w * 0)[0])
                        _add_slopes(density, k, j, seen, sums)
                for axis in range(3):
                    for cell in range(nx // pool):
                        summed = np.float32(0)
                        for i in range(cell * pool, (cell + 1) * pool):
                            summed += sums[axis, i]
                        out[view, axis, block, band, cell] = summed / pool**3


@inlined
def _add_slopes(density: Array, k: int, j: int, seen: Array, sums: Array) -> None:
    """Add one row's central differences, one-sided at the edges, each times `seen`."""
    nz, ny, nx = density.shape
    front, back, foot, head = max(j - 1, 0), min(j + 1, ny - 1), max(k - 1, 0), min(k + 1, nz - 1)
    per_row, per_slice, half = np.float32(1 / (back - front)), np.float32(1 / (head - foot)), np.float32(0.5)
    line, along_x, along_y, along_z = density[k, j], sums[0], sums[1], sums[2]
    for i in range(nx):
        along_y[i] += seen[i] * (density[k, back, i] - density[k, front, i]) * per_row
        along_z[i] += seen[i] * (density[head, j, i] - density[foot, j, i]) * per_slice
    for i in range(nx - 2):
        along_x[i + 1] += seen[i + 1] * (line[i + 2] - line[i]) * half
    along_x[0] += seen[0] * (line[1] - line[0])
    along_x[nx - 1] += seen[nx - 1] * (line[nx - 1] - line[nx - 2])
