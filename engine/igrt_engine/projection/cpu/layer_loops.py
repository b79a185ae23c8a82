"""The CPU loops that project a deformed volume, in layers of depth."""

from typing import Any

from numba import prange

from igrt_engine.geometry import Array
from igrt_engine.projection.cpu.compiled import (
    Lanes,
    apply,
    held,
    inlined,
    rays,
    rays_at,
    sample_range,
    threaded,
)
from igrt_engine.projection.cpu.field_loops import inside, lung_share
from igrt_engine.projection.cpu.lanes import (
    WIDTH,
    below,
    load,
    picking,
    ramp,
    store,
    truncate,
)
from igrt_engine.projection.rays import RAY_PITCH

_ray_before, _ray_after = (picking([n // RAY_PITCH + side for n in range(WIDTH)]) for side in (0, 1))


@threaded
def pulls(
    to_index: Array,
    ray_matrices: Array,
    length: float,
    columns: int,
    field: Array,
    to_field: Array,
    squeeze: Array,
    to_squeeze: Array,
    out: Array,
) -> None:
    """[view, depth, 4, ray]: the deformation in voxels and the squeeze, at each `length` along the rays."""
    views, depths, _, count = out.shape
    for job in prange(views * depths):
        view, number = job // depths, job % depths
        depth = (number - depths // 2) * length
        for done in range(0, count, WIDTH):
            row = truncate((ramp() + done + 0.5) / columns)
            nearest, along = rays_at(ray_matrices[view], ramp() + done - row * columns, row)
            x, y, z = nearest[0] + along[0] * depth, nearest[1] + along[1] * depth, nearest[2] + along[2] * depth
            u, v, w = apply(to_squeeze, x, y, z, 1.0)
            store(out[view, number, 3], done, held(squeeze, u, v, w))
            u, v, w = apply(to_field, x, y, z, 1.0)
            u, v, w = apply(to_index, held(field[0], u, v, w), held(field[1], u, v, w), held(field[2], u, v, w), 0.0)
            store(out[view, number, 0], done, u)
            store(out[view, number, 1], done, v)
            store(out[view, number, 2], done, w)


@inlined
def between_rays(values: Array, cell: Any) -> Lanes:
    """`cell` is the first lane's sparse ray and the one below it, and each lane's way from there, down and across."""
    upper, lower, down, across = cell
    blended = load(values, upper) * (1 - down) + load(values, lower) * down
    return _ray_before(blended) + (_ray_after(blended) - _ray_before(blended)) * across


@inlined
def _pulled(pulled: Array, cell: Any, start: Any, rate: Any, depth: float) -> tuple[Lanes, ...]:
    """The voxel that the deformation brings to this depth of the rays, and the squeeze there."""
    x, y, z = start[0] + rate[0] * depth, start[1] + rate[1] * depth, start[2] + rate[2] * depth
    u, v, w = between_rays(pulled[0], cell), between_rays(pulled[1], cell), between_rays(pulled[2], cell)
    return x + u, y + v, z + w, between_rays(pulled[3], cell)


@inlined
def _stretch(volume: Array, near: Any, far: Any, samples: int) -> Lanes:
    summed = ramp() * 0
    for number in range(samples):
        b = (number + 0.5) / samples
        a = 1 - b
        value = held(volume, near[0] * a + far[0] * b, near[1] * a + far[1] * b, near[2] * a + far[2] * b)
        summed = summed + value * (1 + (near[3] * a + far[3] * b) * lung_share(value))
    return summed


@threaded
def layers(
    volume: Array,
    to_index: Array,
    ray_matrices: Array,
    step: float,
    stretches: int,
    samples: int,
    pulled: Array,
    out: Array,
) -> None:
    """`pulled` is from `pulls`, for the sparse rays."""
    views, count, rows, columns = out.shape
    length, half = step * samples, pulled.shape[1] // 2
    last_row, last_column = (rows - 1) // RAY_PITCH, (columns - 1) // RAY_PITCH
    for job in prange(views * rows):
        view, row = job // rows, job % rows
        upper, lower = row // RAY_PITCH * (last_column + 1), min(row // RAY_PITCH + 1, last_row) * (last_column + 1)
        for column in range(0, columns, WIDTH):
            nearest, along = rays(ray_matrices[view], column, row)
            start = apply(to_index, nearest[0], nearest[1], nearest[2], 1.0)
            rate = apply(to_index, along[0], along[1], along[2], 0.0)
            first, last = sample_range(volume.shape, start, rate, length, half * length, True)
            first, last = min(max(first, -half), half), min(last, half)
            at, sparse = (ramp() + column) / RAY_PITCH, column // RAY_PITCH
            down, across = ramp() * 0 + row % RAY_PITCH / RAY_PITCH, (at - truncate(at)) * below(at, last_column)
            cell = upper + sparse, lower + sparse, down, across
            far = _pulled(pulled[view, half + first], cell, start, rate, first * length)
            for number in range(first, last):
                near, far = far, _pulled(pulled[view, half + number + 1], cell, start, rate, (number + 1) * length)
                x, y = start[0] + rate[0] * ((number + 0.5) * length), start[1] + rate[1] * ((number + 0.5) * length)
                weight = inside(x, volume.shape[2]) * inside(y, volume.shape[1]) * step
                line = out[view, min(max(number // stretches + count // 2, 0), count - 1), row]
                store(line, column, load(line, column) + _stretch(volume, near, far, samples) * weight)
