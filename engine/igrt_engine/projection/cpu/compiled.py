"""What the CPU loops share. They are numba, threaded over image rows or slices, sixteen samples at a time."""

import math
import threading
from typing import Any, TypeAlias

from numba import njit

from igrt_engine.geometry import Array
from igrt_engine.projection.cpu.lanes import (
    WIDTH,
    below,
    corners,
    lane,
    larger,
    ramp,
    root,
    smaller,
    truncate,
)

Lanes: TypeAlias = Any
inlined = njit(cache=True, nogil=True, forceinline=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
threaded = njit(cache=True, nogil=True, parallel=True, error_model="numpy")
_one_at_a_time = threading.Lock()  # numba's fallback thread pool aborts the process if two threads enter it


def run(loop: Any, *arguments: Any) -> Any:
    with _one_at_a_time:
        return loop(*arguments)


def check_shape(shape: tuple[int, ...], thinnest: int = 2) -> None:
    """The loops read a voxel and its neighbours unchecked, through 32-bit offsets."""
    if len(shape) != 3 or shape[0] < thinnest or min(shape[1:]) < 2 or math.prod(shape) >= 2**31:
        raise ValueError(f"cannot sample an array of shape {tuple(shape)}")


@inlined
def clamp(at: Lanes, low: float, high: float) -> Lanes:
    return smaller(larger(at, low), high)


@inlined
def tent(at: Lanes, size: int) -> tuple[Lanes, ...]:
    """The first of the two voxels around `at`, the weights of both, and the weights' slopes. Zero outside."""
    first = truncate(clamp(at, 0, max(size - 2, 0)))
    past = clamp(at - first, -1, 2)
    before, beyond = below(past, 0), below(1, past)
    near = larger(smaller(1 + past, 1 - past), 0)
    far = larger(smaller(past, 2 - past), 0)
    between = 1 - before - beyond
    return first, near, far, before * below(-1, past) - between, between - beyond * below(past, 2)


@inlined
def fading(volume: Array, x: Lanes, y: Lanes, z: Lanes) -> tuple[Lanes, ...]:
    """The trilinear value, zero outside, and its slopes along x, y and z. Unused slopes compile away."""
    i, x0, x1, dx0, dx1 = tent(x, volume.shape[2])
    j, y0, y1, dy0, dy1 = tent(y, volume.shape[1])
    k, z0, z1, dz0, dz1 = tent(z, volume.shape[0])
    a, b, c, d, e, f, g, h = corners(volume, i, j, k)
    ab, cd, ef, gh = a * x0 + b * x1, c * x0 + d * x1, e * x0 + f * x1, g * x0 + h * x1
    low, high = ab * y0 + cd * y1, ef * y0 + gh * y1
    left = (a * y0 + c * y1) * z0 + (e * y0 + g * y1) * z1
    right = (b * y0 + d * y1) * z0 + (f * y0 + h * y1) * z1
    along_y = (ab * z0 + ef * z1) * dy0 + (cd * z0 + gh * z1) * dy1
    return low * z0 + high * z1, left * dx0 + right * dx1, along_y, low * dz0 + high * dz1


@inlined
def _split(at: Lanes, size: int) -> tuple[Lanes, Lanes]:
    """The first of the two voxels around `at`, and the way from it to the second."""
    at = clamp(at, 0, size - 1)
    first = truncate(smaller(at, max(size - 2, 0)))
    return first, at - first


@inlined
def held(volume: Array, x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    """The trilinear value, repeating the edges."""
    (i, u), (j, v), (k, w) = _split(x, volume.shape[2]), _split(y, volume.shape[1]), _split(z, volume.shape[0])
    a, b, c, d, e, f, g, h = corners(volume, i, j, k)
    ab, cd, ef, gh = a + (b - a) * u, c + (d - c) * u, e + (f - e) * u, g + (h - g) * u
    low, high = ab + (cd - ab) * v, ef + (gh - ef) * v
    return low + (high - low) * w


@inlined
def apply(m: Array, x: Lanes, y: Lanes, z: Lanes, w: float) -> tuple[Lanes, Lanes, Lanes]:
    return (
        m[0, 0] * x + (m[0, 1] * y + m[0, 2] * z + m[0, 3] * w),
        m[1, 0] * x + (m[1, 1] * y + m[1, 2] * z + m[1, 3] * w),
        m[2, 0] * x + (m[2, 1] * y + m[2, 2] * z + m[2, 3] * w),
    )


@inlined
def rays(ray_matrices: Array, column: int, row: int) -> tuple[Any, Any]:
    """For the pixels from `column` on: each ray's nearest point to the origin, and its direction."""
    return rays_at(ray_matrices, ramp() + column, row)


@inlined
def rays_at(ray_matrices: Array, columns: Lanes, rows: Lanes) -> tuple[Any, Any]:
    x, y, z = apply(ray_matrices, columns, rows, 1.0, 0.0)
    scale = 1 / root(x * x + y * y + z * z)
    x, y, z = x * scale, y * scale, z * scale
    depth = ray_matrices[0, 3] * x + ray_matrices[1, 3] * y + ray_matrices[2, 3] * z
    return (ray_matrices[0, 3] - depth * x, ray_matrices[1, 3] - depth * y, ray_matrices[2, 3] - depth * z), (x, y, z)


@inlined
def sample_range(shape: Any, start: Any, rate: Any, step: float, reach: float, endless: bool) -> tuple[int, int]:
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
