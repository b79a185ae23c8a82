"""The operators in plain torch, for any device. All but `rasterise` never wait on the host."""

import torch
import torch.nn.functional as F
from torch import Tensor

from igrt_engine.projection.materials import lung_share
from igrt_engine.projection.operators import SPLAT_CUT, SPLAT_FLOOR, Block, DeformationField, Layers, sparse_rays
from igrt_engine.projection.rays import RAY_PITCH


def lattice(matrix: Tensor, shape: tuple[int, ...]) -> Tensor:
    """[..., n, d + 1] matrices applied to every (column, row[, slice], 1) of an array: [..., *shape, n]."""
    spread = (..., *(None,) * len(shape), slice(None), slice(None))
    points = matrix[spread][..., -1]
    for axis, size in enumerate(shape[::-1]):
        index = torch.arange(size, device=matrix.device, dtype=matrix.dtype).view(-1, *(1,) * (axis + 1))
        points = points + matrix[spread][..., axis] * index
    return points


def through(matrix: Tensor, places: Tensor) -> Tensor:
    """A [3, 4] matrix applied to [..., 3] places."""
    return places @ matrix[:, :3].mT + matrix[:, 3]


def sample(values: Tensor, index: Tensor, padding: str) -> Tensor:
    """[batch, channel, (z,) y, x] read at [batch, ..., (column, row[, slice])]."""
    grid = torch.stack([(2 * at + 1) / size - 1 for at, size in zip(index.unbind(-1), values.shape[:1:-1])], -1)
    return F.grid_sample(values, grid, padding_mode=padding, align_corners=False)


def _rays(block: Block, ray_matrices: Tensor, shape: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
    """Each ray's nearest point to the origin and its direction, and the distances of the samples from there."""
    along = F.normalize(lattice(ray_matrices[..., :3], shape), dim=-1)
    source = ray_matrices[:, None, None, :, 3]
    nearest = source - (source * along).sum(-1, keepdim=True) * along
    count = round(block.reach_mm / block.step_mm)
    return nearest, along, (torch.arange(-count, count, device=ray_matrices.device) + 0.5) * block.step_mm


def _integrate(values: Tensor, block: Block, nearest: Tensor, along: Tensor, depths: Tensor) -> Tensor:
    linear, shift = block.to_index[:, :3].mT, block.to_index[:, 3]
    index = torch.addcmul((nearest @ linear + shift)[:, None], (along @ linear)[:, None], depths[:, None, None, None])
    if block.endless:
        index = torch.cat([index[..., :2], index[..., 2:].clamp(0, len(values) - 1)], -1)
    samples = sample(values[None, None], index.flatten(0, 1)[None], "zeros")
    return samples.view(index.shape[:-1]).sum(1) * block.step_mm


def project(block: Block, ray_matrices: Tensor, shape: tuple[int, int]) -> Tensor:
    return _integrate(block.values, block, *_rays(block, ray_matrices, shape))


def project_with_jacobian(block: Block, ray_matrices: Tensor, shape: tuple[int, int]) -> Tensor:
    nearest, along, depths = _rays(block, ray_matrices, shape)
    with torch.enable_grad():
        images = _integrate(block.values, block, nearest.requires_grad_(), along.requires_grad_(), depths)
        shift, swing = torch.autograd.grad(images.sum(), [nearest, along])
    shift = shift - (shift * along.detach()).sum(-1, keepdim=True) * along.detach()
    turn = torch.linalg.cross(nearest.detach(), shift) + torch.linalg.cross(along.detach(), swing)
    return torch.cat([images.detach()[..., None], shift, turn], -1).movedim(-1, 1)


def project_layers(
    block: Block, deformation: DeformationField, layers: Layers, ray_matrices: Tensor, shape: tuple[int, int]
) -> Tensor:
    def read(values: Tensor, index: Tensor) -> Tensor:
        return sample(values[None], index.flatten(0, 1)[None], "border")[0].unflatten(1, index.shape[:2]).movedim(0, -1)

    stretch_mm = block.step_mm * layers.samples
    half = round(block.reach_mm / stretch_mm)
    depths = torch.arange(-half, half + 1, device=ray_matrices.device) * stretch_mm
    ends, sparse = (
        nearest[:, None] + along[:, None] * depths[:, None, None, None]
        for nearest, along, _ in (_rays(block, ray_matrices, shape), _rays(block, *sparse_rays(ray_matrices, shape)))
    )
    maps = (deformation.field_mm, deformation.to_field), (deformation.squeeze[None], deformation.to_squeeze)
    pulls = torch.cat([read(values, through(matrix, sparse)) for values, matrix in maps], -1).flatten(0, 1)
    between = lattice(torch.eye(2, 3, device=depths.device) / RAY_PITCH, shape).expand(len(pulls), *shape, 2)
    pulls = sample(pulls.movedim(-1, 1), between, "border").movedim(1, -1).unflatten(0, ends.shape[:2])
    pulled, squeeze = through(block.to_index, ends + pulls[..., :3]), pulls[..., 3:]
    sums = torch.zeros_like(squeeze[:, 1:])
    for number in range(layers.samples):
        index, more = (each[:, :-1].lerp(each[:, 1:], (number + 0.5) / layers.samples) for each in (pulled, squeeze))
        sums = sums + _squeezed(read(block.values[None], index), more)
    x, y, _ = through(block.to_index, (ends[:, 1:] + ends[:, :-1]) / 2).unbind(-1)
    _, rows, columns = block.values.shape
    sums = sums[..., 0] * ((x > -0.501) & (x < columns - 0.499) & (y > -0.501) & (y < rows - 0.499)) * block.step_mm
    layer = (torch.arange(-half, half, device=ray_matrices.device) // layers.stretches + layers.count // 2).clamp(
        0, layers.count - 1
    )
    return sums.new_zeros(len(ray_matrices), layers.count, *shape).index_add_(1, layer, sums)


def _squeezed(density: Tensor, squeeze: Tensor) -> Tensor:
    return density * (1 + squeeze * lung_share(density))


def back_project(images: Tensor, block: Block, ray_matrices: Tensor) -> Tensor:
    with torch.enable_grad():
        values = torch.zeros_like(block.values, requires_grad=True)
        projected = _integrate(values, block, *_rays(block, ray_matrices, (images.shape[1], images.shape[2])))
        return torch.autograd.grad(projected, values, images)[0]


def warp(density: Tensor, deformation: DeformationField) -> Tensor:
    def read(values: Tensor, to_index: Tensor) -> Tensor:
        return sample(values[None], lattice(to_index, density.shape)[None], "border")[0]

    index = lattice(torch.eye(3, 4, device=density.device), density.shape)
    index = index + read(deformation.field_mm, deformation.to_field).movedim(0, -1) / deformation.voxel_mm
    moved = sample(density[None, None], index[None], "border")[0, 0]
    return _squeezed(moved, read(deformation.squeeze[None], deformation.to_squeeze)[0])


def locate(field_mm: Tensor, radius_mm: Tensor, to_field: Tensor, places_mm: Tensor) -> Tensor:
    def read(values: Tensor, shifts_mm: Tensor) -> Tensor:
        return sample(values[None], through(to_field, (places_mm + shifts_mm).mT)[None, None, None], "border")[
            0, :, 0, 0
        ]

    shifts_mm = torch.zeros_like(places_mm)
    for _ in range(40):
        miss_mm = shifts_mm + read(field_mm, shifts_mm)
        shifts_mm = shifts_mm - 0.6 * miss_mm
    return torch.cat([shifts_mm, read(radius_mm[None], shifts_mm) + miss_mm.norm(dim=0)])


def read_projected(images: Tensor, to_pixel: Tensor, shape: tuple[int, ...]) -> Tensor:
    """[view, channel, row, column] read where each voxel projects: [view, channel, z, y, x]."""
    seen = lattice(to_pixel, shape).flatten(1, 2)
    return sample(images, seen[..., :2] / seen[..., 2:], "zeros").unflatten(2, shape[:2])


def back_project_gradient(density: Tensor, images: Tensor, to_pixel: Tensor, pool: int) -> Tensor:
    slope = torch.stack(torch.gradient(density, dim=(2, 1, 0)))
    return F.avg_pool3d(read_projected(images[:, None], to_pixel, density.shape) * slope, pool)


def smear(volume: Tensor, images: Tensor, to_pixel: Tensor, support: Tensor, by_depth: bool, low: float) -> None:
    for image, matrix in zip(images, to_pixel):
        seen = lattice(matrix, volume.shape)
        depth = seen[..., 2].clamp(min=1e-3)
        u, v = (pixel := seen[..., :2] / depth[..., None]).unbind(-1)
        weight = support * ((u > -0.5) & (v > -0.5) & (u < image.shape[1] - 0.5) & (v < image.shape[0] - 0.5))
        values = sample(image[None, None], pixel.flatten(0, 1)[None], "border").view(volume.shape)
        volume.addcmul_(values, weight / depth**2 if by_depth else weight).clamp_(min=low)


def variation_slope(volume: Tensor, smooth: float, out: Tensor) -> Tensor:
    with torch.enable_grad():
        values = volume.detach().requires_grad_()
        held = F.pad(values[None], (0, 1) * 3, mode="replicate")[0]
        squares = (torch.stack([held[:-1, :-1, 1:], held[:-1, 1:, :-1], held[1:, :-1, :-1]]) - values).square().sum(0)
        return out.copy_(torch.autograd.grad(torch.sqrt(squares + smooth).sum(), values)[0])


def rasterise(splats: Tensor, shape: tuple[int, int], blend: bool) -> Tensor:
    """Every pair of a splat and a pixel of its box, at once."""
    with torch.no_grad():
        a, b, c = splats[2:5]
        half = (torch.stack([c, a]) * 4 * SPLAT_CUT / (4 * a * c - b * b)).sqrt()
        limits = splats.new_tensor(shape[::-1])[:, None]
        low, high = ((splats[:2] + way * half + 1).clamp(min=0).minimum(limits).long() for way in (-1, 1))
        counts = (high - low).prod(0) * (splats[5] > 0)
        owner = torch.repeat_interleave(counts)
        within = torch.arange(len(owner), device=splats.device) - (counts.cumsum(0) - counts)[owner]
        width = (high - low)[0, owner]
        pixel = (low[1, owner] + within // width) * shape[1] + low[0, owner] + within % width
        if blend:
            pixel, order = pixel.sort(stable=True)
            owner = owner[order]
    u, v, a, b, c, peak, response = splats.index_select(1, owner)
    x, y = pixel % shape[1] - u, pixel // shape[1] - v
    value = (torch.exp(-a * x * x - b * x * y - c * y * y) - SPLAT_FLOOR).clamp(min=0) * peak
    if blend:
        dimming = torch.log1p(-value).double()
        ahead = dimming.cumsum(0) - dimming
        value = value * response * torch.exp(ahead - ahead[torch.searchsorted(pixel, pixel)]).float()
    return splats.new_zeros(shape[0] * shape[1]).index_add(0, pixel, value).view(shape)
