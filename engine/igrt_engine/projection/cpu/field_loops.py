"""The CPU loops that warp a volume, and find where its points have gone."""

import numpy as np
from numba import njit, prange

from igrt_engine.geometry import Array
from igrt_engine.projection.cpu.compiled import (
    Lanes,
    apply,
    clamp,
    held,
    inlined,
    threaded,
)
from igrt_engine.projection.cpu.lanes import (
    WIDTH,
    below,
    larger,
    load,
    picking,
    ramp,
    root,
    store,
    total,
    truncate,
)
from igrt_engine.projection.materials import lung_ramp

_lung_ramp = inlined(lung_ramp)
_half_before, _half_after = (picking([(n + 1) // 2 + side for n in range(WIDTH)]) for side in (0, 1))


@inlined
def lung_share(density: Lanes) -> Lanes:
    return clamp(_lung_ramp(density), 0, 1)


@inlined
def inside(at: Lanes, size: int) -> Lanes:
    return below(-0.501, at) * below(at, size - 0.499)


@inlined
def _squeezed(value: Lanes, water: float, squeeze: Array, to_squeeze: Array, i: Lanes, j: int, k: int) -> Lanes:
    """`value` and `water` are counted from air."""
    lung = lung_share(value / water)
    if total(lung * below(0, value)):
        u, v, w = apply(to_squeeze, i, j, k, 1.0)
        value = value * (1 + held(squeeze, u, v, w) * lung)
    return value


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
            within = inside(x, nx) * inside(y, ny) * larger(inside(z, nz), endless)
            if field.size:
                u, v, w = apply(to_field, i, j, k, 1.0)
                u, v, w = held(field[0], u, v, w), held(field[1], u, v, w), held(field[2], u, v, w)
                u, v, w = apply(field_to_index, u, v, w, 0.0)
                x, y, z = x + u, y + v, z + w
            value = held(volume, x, y, z) - air
            if field.size:
                value = _squeezed(value, water - air, squeeze, to_squeeze, i, j, k)
            store(line, done, value * within + air)


@inlined
def _finer(rimmed: Array, first: int) -> Lanes:
    """A row at twice its resolution, from `first` on. The row has a cell more at each end."""
    cells, odd = load(rimmed, first // 2), ramp() - 2 * truncate(ramp() * 0.5)
    return _half_before(cells) + (_half_after(cells) - _half_before(cells)) * (0.75 - 0.5 * odd)


@threaded
def warp_by_half_field(
    density: Array, field: Array, voxel: float, squeeze: Array, to_squeeze: Array, out: Array
) -> None:
    """What `resample` gives on the density's own grid, if the field has one cell for each cube of two voxels a side.

    A row of such a field is blended and spread over the lanes, which is far quicker than reading it voxel by voxel.
    """
    slices, _, columns = out.shape
    _, depth, height, width = field.shape
    for k in prange(slices):
        line = np.zeros((2, 3, width + 2 + WIDTH), np.float32)  # two, so that none is read just after it was written
        near_k, far_k = k // 2, min(max(k // 2 + 2 * (k % 2) - 1, 0), depth - 1)
        for near_j in range(height):
            for half in range(2):
                far_j = min(max(near_j + 2 * half - 1, 0), height - 1)
                for axis in range(3):
                    near, far, blended = field[axis, near_k], field[axis, far_k], line[half, axis]
                    for at in range(0, width, WIDTH):
                        beside = load(near[far_j], at) + load(far[near_j], at)
                        summed = 9 * load(near[near_j], at) + 3 * beside + load(far[far_j], at)
                        store(blended, at + 1, summed * (1 / (16 * voxel)))
                    blended[0], blended[width + 1] = blended[1], blended[width]
            for j in range(2 * near_j, 2 * near_j + 2):
                shifts = line[j % 2]
                for done in range(0, columns, WIDTH):
                    i = ramp() + done
                    x, y, z = i + _finer(shifts[0], done), j + _finer(shifts[1], done), k + _finer(shifts[2], done)
                    store(out[k, j], done, _squeezed(held(density, x, y, z), 1.0, squeeze, to_squeeze, i, j, k))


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
