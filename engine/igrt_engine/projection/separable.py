"""Separable filters and changes of resolution, as a [new, old] matrix for each axis.

A GPU multiplies such matrices whole. The CPU's own loops skip their zeros, and are several times as fast as that.
"""

from functools import cache, lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from igrt_engine.geometry import Array
from igrt_engine.projection.cpu import banded_loops, compiled
from igrt_engine.projection.cpu.lanes import WIDTH


def suits_cpu_loops(values: Tensor) -> bool:
    """Whether a compiled loop may stand in for torch's operations, which nothing is differentiating or tracing."""
    plain = type(values) is Tensor and values.is_cpu and values.dtype == torch.float32 and values.numel() > 0
    return plain and not (values.requires_grad or is_in_torch_dispatch_mode() or values.is_cuda)


def filtered(values: Tensor, *matrices: Tensor) -> Tensor:
    """Two or three matrices, applied along as many last axes. They must be constants, since their bands are kept."""
    *deep, down, across = matrices
    if not suits_cpu_loops(values):
        values = down @ (values @ across.mT)
        return (deep[0] @ values.flatten(-2)).unflatten(-1, values.shape[-2:]) if deep else values
    if values.shape[-len(matrices) :] != tuple(each.shape[1] for each in matrices):
        raise ValueError(f"these filters do not fit an array of shape {tuple(values.shape)}")
    array, shrinks = np.ascontiguousarray(values.numpy()), bool(deep) and len(deep[0]) < values.shape[-3]
    if shrinks:
        array = _through_slices(array, deep[0])
    out = torch.empty(*array.shape[:-2], len(down), len(across)).numpy()
    images, results = (each.reshape(-1, *each.shape[-2:]) for each in (array, out))
    compiled.run(banded_loops.both_ways, images, *_as_left_factor(down), *_as_right_factor(across), results)
    return torch.from_numpy(_through_slices(out, deep[0]) if deep and not shrinks else out)


def halved(volumes: Tensor) -> Tensor:
    """[..., z, y, x] as the means of its cubes of two voxels a side."""
    if suits_cpu_loops(volumes):
        return filtered(volumes, *map(_halving, volumes.shape[-3:]))
    return F.avg_pool3d(volumes.reshape(-1, *volumes.shape[-3:]), 2).view(*volumes.shape[:-3], *_halves(volumes))


def doubled(volumes: Tensor) -> Tensor:
    """[..., z, y, x] at twice the resolution, trilinearly."""
    if suits_cpu_loops(volumes):
        return filtered(volumes, *map(_doubling, volumes.shape[-3:]))
    finer = F.interpolate(volumes.reshape(1, -1, *volumes.shape[-3:]), scale_factor=2.0, mode="trilinear")
    return finer.view(*volumes.shape[:-3], *finer.shape[-3:])


def _halves(volumes: Tensor) -> list[int]:
    return [size // 2 for size in volumes.shape[-3:]]


@cache
def _halving(size: int) -> Tensor:
    return F.avg_pool1d(torch.eye(size), 2).T


@cache
def _doubling(size: int) -> Tensor:
    return F.interpolate(torch.eye(size)[None], scale_factor=2.0, mode="linear")[0].T


def _through_slices(volumes: Array, matrix: Tensor) -> Array:
    *batch, slices, rows, columns = volumes.shape
    out = torch.empty(*batch, len(matrix), rows, columns).numpy()
    flat = volumes.reshape(-1, slices, rows * columns)
    compiled.run(banded_loops.downward, flat, *_as_left_factor(matrix), out.reshape(len(flat), len(matrix), -1))
    return out


@lru_cache(maxsize=256)
def _as_left_factor(matrix: Tensor) -> tuple[Array, Array]:
    return np.ascontiguousarray(matrix.numpy(), np.float32), banded_loops.bands_of(matrix.numpy(), banded_loops.TILE)


@lru_cache(maxsize=256)
def _as_right_factor(matrix: Tensor) -> tuple[Array, Array]:
    return np.ascontiguousarray(matrix.numpy().T, np.float32), banded_loops.bands_of(matrix.numpy(), WIDTH)
