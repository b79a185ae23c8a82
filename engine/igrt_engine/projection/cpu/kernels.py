"""The operators on the CPU: torch tensors in and out of the numba loops, with no copies."""

from typing import Any

import numba
import torch
import torch.nn.functional as F
from torch import Tensor

from igrt_engine.projection.cpu import (
    compiled,
    field_loops,
    gradient_loops,
    layer_loops,
    ray_loops,
    splat_loops,
    voxel_loops,
)
from igrt_engine.projection.operators import Block, DeformationField, Layers, sparse_rays

_TO_HALF = F.pad(torch.eye(3) / 2, (0, 1), value=-0.25)  # from a voxel's index to that of its cube of two a side


def _run(loop: Any, *arguments: Any, out: Tensor) -> Tensor:
    arrays = (each.detach().contiguous().numpy() if isinstance(each, Tensor) else each for each in arguments)
    compiled.run(loop, *arrays, out.numpy())
    return out


def _geometry(block: Block, ray_matrices: Tensor) -> tuple[Any, ...]:
    compiled.check_shape(block.values.shape)
    return block.to_index.double(), ray_matrices.double(), block.step_mm, block.reach_mm, block.endless


def _maps(deformation: DeformationField) -> tuple[Tensor, ...]:
    for shape in (deformation.field_mm.shape[1:], deformation.squeeze.shape):
        compiled.check_shape(shape)
    return deformation.field_mm, deformation.to_field.double(), deformation.squeeze, deformation.to_squeeze.double()


def project(block: Block, ray_matrices: Tensor, shape: tuple[int, int]) -> Tensor:
    return _run(
        ray_loops.project, block.values, *_geometry(block, ray_matrices), out=torch.empty(len(ray_matrices), *shape)
    )


def project_with_jacobian(block: Block, ray_matrices: Tensor, shape: tuple[int, int]) -> Tensor:
    return _run(
        ray_loops.project_with_jacobian,
        block.values,
        *_geometry(block, ray_matrices),
        out=torch.empty(len(ray_matrices), 7, *shape),
    )


def project_layers(
    block: Block, deformation: DeformationField, layers: Layers, ray_matrices: Tensor, shape: tuple[int, int]
) -> Tensor:
    out = torch.zeros(len(ray_matrices), layers.count, *shape)
    to_index, ray_matrices, step_mm, reach_mm, _ = _geometry(block, ray_matrices)
    (sparse, (rows, columns)), length = sparse_rays(ray_matrices, shape), step_mm * layers.samples
    pulled = torch.empty(len(sparse), 2 * round(reach_mm / length) + 1, 4, rows * columns)
    _run(layer_loops.pulls, to_index, sparse, length, columns, *_maps(deformation), out=pulled)
    sizes = step_mm, layers.stretches, layers.samples
    return _run(layer_loops.layers, block.values, to_index, ray_matrices, *sizes, pulled, out=out)


def back_project(images: Tensor, block: Block, ray_matrices: Tensor) -> Tensor:
    shares = torch.zeros(min(numba.get_num_threads(), 8), *block.values.shape)
    return _run(ray_loops.back_project, images, *_geometry(block, ray_matrices), out=shares).sum(0)


def warp(density: Tensor, deformation: DeformationField) -> Tensor:
    compiled.check_shape(density.shape)
    same = torch.eye(3, 4, dtype=torch.float64)
    field, to_field, *squeeze = _maps(deformation)
    out, halves = torch.empty(density.shape), tuple(size / 2 for size in density.shape)
    if field.shape[1:] == halves and (to_field - _TO_HALF).abs().max() < 1e-5:
        return _run(field_loops.warp_by_half_field, density, field, deformation.voxel_mm, *squeeze, out=out)
    maps = field, to_field, same / deformation.voxel_mm, *squeeze
    return _run(field_loops.resample, density, same, 0.0, 1.0, False, *maps, out=out)


def locate(field_mm: Tensor, radius_mm: Tensor, to_field: Tensor, places_mm: Tensor) -> Tensor:
    for shape in (field_mm.shape[1:], radius_mm.shape):
        compiled.check_shape(shape)
    out = torch.empty(4, places_mm.shape[1])
    return _run(field_loops.locate, field_mm, radius_mm, to_field.double(), places_mm, out=out)


def back_project_gradient(density: Tensor, images: Tensor, to_pixel: Tensor, pool: int) -> Tensor:
    compiled.check_shape(density.shape)
    compiled.check_shape(images.shape, thinnest=1)
    out = torch.empty(len(images), 3, *(size // pool for size in density.shape))
    return _run(gradient_loops.back_project_gradient, density, images, to_pixel.double(), pool, out=out)


def smear(volume: Tensor, images: Tensor, to_pixel: Tensor, support: Tensor, by_depth: bool, low: float) -> None:
    compiled.check_shape(images.shape, thinnest=1)
    _run(voxel_loops.smear, images, to_pixel, support, by_depth, float(low), out=volume)


def variation_slope(volume: Tensor, smooth: float, out: Tensor) -> Tensor:
    return _run(voxel_loops.variation_slope, volume, smooth, numba.get_num_threads(), out=out)


def rasterise(splats: Tensor, shape: tuple[int, int], blend: bool) -> Tensor:
    return _Rasterised.apply(splats.contiguous(), shape, blend)


class _Rasterised(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, splats: Tensor, shape: tuple[int, int], blend: bool) -> Tensor:
        image, context.blend, context.bands = torch.zeros(shape), blend, min(numba.get_num_threads(), 8)
        compiled.run(splat_loops.draw, splats.detach().numpy(), blend, context.bands, image.numpy())
        context.save_for_backward(splats, image)
        return image

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor, None, None]:
        splats, image = context.saved_tensors
        parts = torch.zeros(context.bands, *splats.shape)
        _run(splat_loops.draw_backward, splats, context.blend, image, slopes[0], out=parts)
        return parts.sum(0), None, None
