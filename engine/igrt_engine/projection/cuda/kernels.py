"""The operators on a GPU, each as one kernel."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from igrt_engine.projection import reference
from igrt_engine.projection.cpu import field_loops, layer_loops, ray_loops
from igrt_engine.projection.cpu.compiled import check_shape
from igrt_engine.projection.cuda import loops
from igrt_engine.projection.cuda.launching import bits_of, header, launch
from igrt_engine.projection.cuda.translation import translated
from igrt_engine.projection.operators import Block, DeformationField, Layers, sparse_rays

_WARP, _MOST_THREADS = 32, 256


def run(loop: Callable[..., None], lines: tuple[int, ...], *arguments: Tensor | float, out: Tensor) -> Tensor:
    """A loop's last argument is `out`. `lines` is its work's shape: a block to a line, a thread to a place."""
    if not out.is_contiguous() or out.dtype != torch.float32 or out.numel() >= 2**31:
        raise ValueError(f"a kernel cannot write to {out.dtype} of shape {tuple(out.shape)} and strides {out.stride()}")
    given: list[Any] = [*arguments, out]
    numbers = [
        number
        for each in given
        for number in (each.shape if isinstance(each, Tensor) else [bits_of(each) if isinstance(each, float) else each])
    ]
    source = _source(loop, *map(_kind_of, given))
    reads = [each.detach().float().contiguous() for each in arguments if isinstance(each, Tensor)]
    if out.numel() and math.prod(lines):
        threads = min(math.ceil(lines[-1] / _WARP) * _WARP, _MOST_THREADS)
        launch(source, "entry", math.prod(lines[:-1]), threads, reads, [out], list(map(int, numbers)))
    return out


def _kind_of(argument: Tensor | float) -> int | str:
    """An array's number of axes, or the member of a `Word` that holds a number."""
    if isinstance(argument, Tensor):
        return argument.ndim
    return "real" if isinstance(argument, float) else "whole"


@cache
def _source(loop: Callable[..., None], *kinds: int | str) -> str:
    definitions, name = translated(loop)
    arguments, address, word = [], 0, sum(isinstance(kind, int) for kind in kinds)
    for kind in kinds:
        if isinstance(kind, int):
            arguments.append(f"array<{kind}>(given.word[{address}], given.word + {word})")
            address, word = address + 1, word + kind
        else:
            arguments.append(f"given.word[{word}].{kind}")
            word += 1
    entry = f'extern "C" __global__ void entry(Words<{word}> given) {{ {name}({", ".join(arguments)}); }}\n'
    return "\n".join([header("words.cuh"), header("lanes.cuh"), definitions, entry])


def _geometry(block: Block, ray_matrices: Tensor) -> tuple[Any, ...]:
    check_shape(block.values.shape)
    return block.to_index, ray_matrices, float(block.step_mm), float(block.reach_mm), block.endless


def _maps(deformation: DeformationField) -> tuple[Tensor, ...]:
    for shape in (deformation.field_mm.shape[1:], deformation.squeeze.shape):
        check_shape(shape)
    return deformation.field_mm, deformation.to_field, deformation.squeeze, deformation.to_squeeze


def project(block: Block, ray_matrices: Tensor, shape: tuple[int, int]) -> Tensor:
    out = block.values.new_empty(len(ray_matrices), *shape)
    return run(ray_loops.project, out.shape, block.values, *_geometry(block, ray_matrices), out=out)


def project_with_jacobian(block: Block, ray_matrices: Tensor, shape: tuple[int, int]) -> Tensor:
    out, lines = block.values.new_empty(len(ray_matrices), 7, *shape), (len(ray_matrices), *shape)
    return run(ray_loops.project_with_jacobian, lines, block.values, *_geometry(block, ray_matrices), out=out)


def project_layers(
    block: Block, deformation: DeformationField, layers: Layers, ray_matrices: Tensor, shape: tuple[int, int]
) -> Tensor:
    out, lines = block.values.new_zeros(len(ray_matrices), layers.count, *shape), (len(ray_matrices), *shape)
    to_index, _, step_mm, reach_mm, _ = _geometry(block, ray_matrices)
    (sparse, (rows, columns)), length = sparse_rays(ray_matrices, shape), step_mm * layers.samples
    pulled = out.new_empty(len(sparse), 2 * round(reach_mm / length) + 1, 4, rows * columns)
    run(layer_loops.pulls, pulled[:, :, 0].shape, to_index, sparse, length, columns, *_maps(deformation), out=pulled)
    given = to_index, ray_matrices, step_mm, layers.stretches, layers.samples, pulled
    return run(layer_loops.layers, lines, block.values, *given, out=out)


def back_project(images: Tensor, block: Block, ray_matrices: Tensor) -> Tensor:
    out = block.values.new_zeros(block.values.shape)
    return run(loops.back_project, images.shape, images, *_geometry(block, ray_matrices), out=out)


def warp(density: Tensor, deformation: DeformationField) -> Tensor:
    check_shape(density.shape)
    same, out = torch.eye(3, 4, device=density.device), density.new_empty(density.shape)
    field, to_field, *squeeze = _maps(deformation)
    maps = field, to_field, same / deformation.voxel_mm, *squeeze
    return run(field_loops.resample, out.shape, density, same, 0.0, 1.0, False, *maps, out=out)


def locate(field_mm: Tensor, radius_mm: Tensor, to_field: Tensor, places_mm: Tensor) -> Tensor:
    for shape in (field_mm.shape[1:], radius_mm.shape):
        check_shape(shape)
    out = field_mm.new_empty(4, places_mm.shape[1])
    return run(field_loops.locate, out.shape[1:], field_mm, radius_mm, to_field, places_mm, out=out)


def back_project_gradient(density: Tensor, images: Tensor, to_pixel: Tensor, pool: int) -> Tensor:
    check_shape(density.shape)
    check_shape(images.shape, thinnest=1)
    cells = [size // pool for size in density.shape]
    out = density.new_empty(len(images), 3, *cells)
    return run(loops.back_project_gradient, (len(images), *cells), density, images, to_pixel, pool, out=out)


def smear(volume: Tensor, images: Tensor, to_pixel: Tensor, support: Tensor, by_depth: bool, low: float) -> None:
    check_shape(images.shape, thinnest=1)
    run(loops.smear, volume.shape, images, to_pixel, support, by_depth, float(low), out=volume)


# These have no kernel of their own.
variation_slope, rasterise = reference.variation_slope, reference.rasterise
