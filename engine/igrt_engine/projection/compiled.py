"""The CPU loops: numba, threaded over image rows or slices, sixteen samples at a time."""

import math
import threading
from typing import Any, TypeAlias

import numpy as np
from numba import njit, prange

from igrt_engine.geometry import Array
from igrt_engine.projection.lanes import (
    WIDTH,
    below,
    corners,
    lane,
    larger,
    load,
    ramp,
    root,
    smaller,
    store,
    total,
    truncate,
)

Lanes: TypeAlias = Any
inlined = njit(cache=True, nogil=True, forceinline=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
threaded = njit(cache=True, nogil=True, parallel=True, error_model="numpy")
_one_at_a_time = threading.Lock()  # numba's fallback thread pool aborts the process if two threads enter it


def run(loop: Any, *arguments: Any) -> None:
    with _one_at_a_time:
        loop(*arguments)


def check_shape(shape: tuple[int, ...], thinnest: int = 2) -> None:
    """The loops read a voxel and its neighbours unchecked, through 32-bit offsets."""
    if len(shape) != 3 or shape[0] < thinnest or min(shape[1:]) < 2 or math.prod(shape) >= 2**31:
        raise ValueError(f"cannot sample an array of shape {tuple(shape)}")


@inlined
def _clamp(at: Lanes, low: float, high: float) -> Lanes:
    return smaller(larger(at, low), high)


@inlined
def _tent(at: Lanes, size: int) -> tuple[Lanes, ...]:
    """The first of the two voxels around `at`, the weights of both, and the weights' slopes. Zero outside."""
    first = truncate(_clamp(at, 0, max(size - 2, 0)))
    past = _clamp(at - first, -1, 2)
    before, beyond = below(past, 0), below(1, past)
    near = larger(smaller(1 + past, 1 - past), 0)
    far = larger(smaller(past, 2 - past), 0)
    between = 1 - before - beyond
    return first, near, far, before * below(-1, past) - between, between - beyond * below(past, 2)


@inlined
def _fading(volume: Array, x: Lanes, y: Lanes, z: Lanes) -> tuple[Lanes, ...]:
    """The trilinear value, zero outside, and its slopes along x, y and z. Unused slopes compile away."""
    i, x0, x1, dx0, dx1 = _tent(x, volume.shape[2])
    j, y0, y1, dy0, dy1 = _tent(y, volume.shape[1])
    k, z0, z1, dz0, dz1 = _tent(z, volume.shape[0])
    a, b, c, d, e, f, g, h = corners(volume, i, j, k)
    ab, cd, ef, gh = a * x0 + b * x1, c * x0 + d * x1, e * x0 + f * x1, g * x0 + h * x1
    low, high = ab * y0 + cd * y1, ef * y0 + gh * y1
    left = (a * y0 + c * y1) * z0 + (e * y0 + g * y1) * z1
    right = (b * y0 + d * y1) * z0 + (f * y0 + h * y1) * z1
    along_y = (ab * z0 + ef * z1) * dy0 + (cd * z0 + gh * z1) * dy1
    return low * z0 + high * z1, left * dx0 + right * dx1, along_y, low * dz0 + high * dz1


@inlined
def _held(volume: Array, x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    """The trilinear value, repeating the edges."""
    nz, ny, nx = volume.shape
    return _fading(volume, _clamp(x, 0, nx - 1), _clamp(y, 0, ny - 1), _clamp(z, 0, nz - 1))[0]


@inlined
def _apply(m: Array, x: Lanes, y: Lanes, z: Lanes, w: float) -> tuple[Lanes, Lanes, Lanes]:
    return (
        m[0, 0] * x + (m[0, 1] * y + m[0, 2] * z + m[0, 3] * w),
        m[1, 0] * x + (m[1, 1] * y + m[1, 2] * z + m[1, 3] * w),
        m[2, 0] * x + (m[2, 1] * y + m[2, 2] * z + m[2, 3] * w),
    )


@inlined
def _rays(beams: Array, column: int, row: int) -> tuple[Any, Any]:
    """For the pixels from `column` on: each ray's nearest point to the origin, and its direction."""
    x, y, z = _apply(beams, ramp() + column, row, 1.0, 0.0)
    scale = 1 / root(x * x + y * y + z * z)
    x, y, z = x * scale, y * scale, z * scale
    depth = beams[0, 3] * x + beams[1, 3] * y + beams[2, 3] * z
    return (beams[0, 3] - depth * x, beams[1, 3] - depth * y, beams[2, 3] - depth * z), (x, y, z)


@inlined
def _samples(shape: Any, start: Any, rate: Any, step: float, reach: float, endless: bool) -> tuple[int, int]:
    """The range of samples in which any of the rays can touch the volume."""
    low, high = ramp() * 0 - reach, ramp() * 0 + reach
    for axis in range(2 if endless else 3):
        per_voxel = 1 / (rate[axis] + 1e-12)
        enter, leave = (-1 - start[axis]) * per_voxel, (shape[2 - axis] - start[axis]) * per_voxel
        low, high = larger(smaller(enter, leave), low), smaller(larger(enter, leave), high)
    first, last = reach, -reach
    for n in range(WIDTH):
        if lane(low, n) < lane(high, n):
            first, last = min(first, lane(low, n)), max(last, lane(high, n))
    return math.ceil(first / step - 0.5), math.ceil(last / step - 0.5)


@inlined
def _march(volume: Array, to_index: Array, nearest: Any, along: Any, step: float, reach: float, endless: bool) -> Any:
    """Sums along the rays of the value, of its slopes per voxel, and of those slopes times depth."""
    start, rate = _apply(to_index, *nearest, 1.0), _apply(to_index, *along, 0.0)
    first, last = _samples(volume.shape, start, rate, step, reach, endless)
    bottom, top = (0.0, volume.shape[0] - 1.0) if endless else (-2.0, volume.shape[0] + 1.0)
    value = sx = sy = sz = tx = ty = tz = ramp() * 0
    for number in range(first, last):
        depth = (number + 0.5) * step
        z = start[2] + rate[2] * depth
        v, gx, gy, gz = _fading(volume, start[0] + rate[0] * depth, start[1] + rate[1] * depth, _clamp(z, bottom, top))
        gz = gz * below(bottom, z) * below(z, top)
        value, sx, sy, sz = value + v, sx + gx, sy + gy, sz + gz
        tx, ty, tz = tx + gx * depth, ty + gy * depth, tz + gz * depth
    return value * step, (sx * step, sy * step, sz * step), (tx * step, ty * step, tz * step)


@threaded
def project(volume: Array, to_index: Array, beams: Array, step: float, reach: float, endless: bool, out: Array) -> None:
    views, rows, columns = out.shape
    for job in prange(views * rows):
        view, row = job // rows, job % rows
        for column in range(0, columns, WIDTH):
            nearest, along = _rays(beams[view], column, row)
            store(out[view, row], column, _march(volume, to_index, nearest, along, step, reach, endless)[0])


@threaded
def slopes(volume: Array, to_index: Array, beams: Array, step: float, reach: float, endless: bool, out: Array) -> None:
    views, _, rows, columns = out.shape
    per_mm = np.zeros((3, 4))
    per_mm[:, :3] = to_index[:, :3].T
    for job in prange(views * rows):
        view, row = job // rows, job % rows
        for column in range(0, columns, WIDTH):
            nearest, along = _rays(beams[view], column, row)
            value, shift, swing = _march(volume, to_index, nearest, along, step, reach, endless)
            s, t = _apply(per_mm, shift[0], shift[1], shift[2], 0.0), _apply(per_mm, swing[0], swing[1], swing[2], 0.0)
            slid = s[0] * along[0] + s[1] * along[1] + s[2] * along[2]
            s = s[0] - slid * along[0], s[1] - slid * along[1], s[2] - slid * along[2]
            store(out[view, 0, row], column, value)
            for axis in range(3):
                a, b = (axis + 1) % 3, (axis + 2) % 3
                turn = nearest[a] * s[b] - nearest[b] * s[a] + along[a] * t[b] - along[b] * t[a]
                store(out[view, 1 + axis, row], column, s[axis])
                store(out[view, 4 + axis, row], column, turn)


@inlined
def _spread(out: Array, start: Any, rate: Any, step: float, reach: float, endless: bool, values: Array) -> None:
    nz, ny, nx = out.shape
    first, last = _samples(out.shape, start, rate, step, reach, endless)
    for number in range(first, last):
        depth = (number + 0.5) * step
        z = start[2] + rate[2] * depth
        i, x0, x1, _, _ = _tent(start[0] + rate[0] * depth, nx)
        j, y0, y1, _, _ = _tent(start[1] + rate[1] * depth, ny)
        k, z0, z1, _, _ = _tent(_clamp(z, 0, nz - 1) if endless else z, nz)
        for n in range(len(values)):
            a, b, c, value = int(lane(i, n)), int(lane(j, n)), int(lane(k, n)), values[n] * step
            for up, share in ((0, lane(z0, n) * value), (1, lane(z1, n) * value)):
                for back, part in ((0, lane(y0, n) * share), (1, lane(y1, n) * share)):
                    out[c + up, b + back, a] += lane(x0, n) * part
                    out[c + up, b + back, a + 1] += lane(x1, n) * part


@threaded
def spread(images: Array, to_index: Array, beams: Array, step: float, reach: float, endless: bool, out: Array) -> None:
    """The adjoint of `project`. Each worker adds into a volume of its own, `out[worker]`."""
    views, rows, columns = images.shape
    workers = len(out)
    for worker in prange(workers):
        for job in range(worker * views * rows // workers, (worker + 1) * views * rows // workers):
            view, row = job // rows, job % rows
            for column in range(0, columns, WIDTH):
                nearest, along = _rays(beams[view], column, row)
                start = _apply(to_index, nearest[0], nearest[1], nearest[2], 1.0)
                rate = _apply(to_index, along[0], along[1], along[2], 0.0)
                _spread(out[worker], start, rate, step, reach, endless, images[view, row, column : column + WIDTH])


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
            x, y, z = _apply(to_index, i, j, k, 1.0)
            inside = _inside(x, nx) * _inside(y, ny) * larger(_inside(z, nz), endless)
            if field.size:
                u, v, w = _apply(to_field, i, j, k, 1.0)
                u, v, w = _held(field[0], u, v, w), _held(field[1], u, v, w), _held(field[2], u, v, w)
                u, v, w = _apply(field_to_index, u, v, w, 0.0)
                x, y, z = x + u, y + v, z + w
            value = _held(volume, x, y, z) - air
            if field.size:
                lung = _clamp((0.8 - value / (water - air)) * 4, 0, 1)
                if total(lung):
                    u, v, w = _apply(to_squeeze, i, j, k, 1.0)
                    value = value * (1 + _held(squeeze, u, v, w) * lung)
            store(line, done, value * inside + air)


@inlined
def _pulled(to_index: Array, maps: Any, nearest: Any, along: Any, depth: float) -> tuple[Lanes, ...]:
    """The voxel that the deformation brings to this depth of the rays, and the squeeze there."""
    field, to_field, squeeze, to_squeeze = maps
    x, y, z = nearest[0] + along[0] * depth, nearest[1] + along[1] * depth, nearest[2] + along[2] * depth
    u, v, w = _apply(to_squeeze, x, y, z, 1.0)
    more = _held(squeeze, u, v, w)
    u, v, w = _apply(to_field, x, y, z, 1.0)
    x, y, z = x + _held(field[0], u, v, w), y + _held(field[1], u, v, w), z + _held(field[2], u, v, w)
    x, y, z = _apply(to_index, x, y, z, 1.0)
    return x, y, z, more


@inlined
def _stretch(volume: Array, near: Any, far: Any, samples: int) -> Lanes:
    summed = ramp() * 0
    for number in range(samples):
        b = (number + 0.5) / samples
        a = 1 - b
        value = _held(volume, near[0] * a + far[0] * b, near[1] * a + far[1] * b, near[2] * a + far[2] * b)
        summed = summed + value * (1 + (near[3] * a + far[3] * b) * _clamp((0.8 - value) * 4, 0, 1))
    return summed


@threaded
def layers(
    volume: Array,
    to_index: Array,
    beams: Array,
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
            nearest, along = _rays(beams[view], column, row)
            start = _apply(to_index, nearest[0], nearest[1], nearest[2], 1.0)
            rate = _apply(to_index, along[0], along[1], along[2], 0.0)
            first, last = _samples(volume.shape, start, rate, length, round(reach / length) * length, True)
            far = _pulled(to_index, maps, nearest, along, first * length)
            for number in range(first, last):
                near, far = far, _pulled(to_index, maps, nearest, along, (number + 1) * length)
                x, y = start[0] + rate[0] * ((number + 0.5) * length), start[1] + rate[1] * ((number + 0.5) * length)
                weight = _inside(x, volume.shape[2]) * _inside(y, volume.shape[1]) * step
                line = out[view, min(max(number // stretches + count // 2, 0), count - 1), row]
                store(line, column, load(line, column) + _stretch(volume, near, far, samples) * weight)


@threaded
def solve(field: Array, to_field: Array, per_mm: Array, out: Array) -> None:
    """For each point p of a lattice, the [3, z, y, x] shift in millimetres to the x for which x + field(x) = p."""
    _, slices, rows, columns = out.shape
    for job in prange(slices * rows):
        k, j = job // rows, job % rows
        for done in range(0, columns, WIDTH):
            x, y, z = _apply(to_field, ramp() + done, j, k, 1.0)
            a = b = c = ramp() * 0
            for _step in range(40):
                u, v, w = _apply(per_mm, a, b, c, 0.0)
                u, v, w = x + u, y + v, z + w
                u, v, w = a + _held(field[0], u, v, w), b + _held(field[1], u, v, w), c + _held(field[2], u, v, w)
                a, b, c = a - 0.6 * u, b - 0.6 * v, c - 0.6 * w
                if total(u * u + v * v + w * w) < 1e-4:
                    break
            store(out[0, k, j], done, a)
            store(out[1, k, j], done, b)
            store(out[2, k, j], done, c)


@threaded
def descend(density: Array, images: Array, to_pixel: Array, pool: int, out: Array) -> None:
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
                            u, v, w = _apply(to_pixel[view], ramp() + done, j, k, 1.0)
                            store(seen, done, _fading(image, u / w, v / w, w * 0)[0])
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
