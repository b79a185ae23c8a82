"""Image filters as matrix products, which are quick on every device at these sizes."""

import math
from functools import cache

import torch
from torch import Tensor

from igrt_engine.projection.separable import filtered, suits_cpu_loops
from igrt_engine.projection.transfers import uploaded


@cache
def _gaussian(size: int, sigma: float, device: torch.device) -> Tensor:
    index = torch.arange(size, device=device)
    exponent = 0.5 * ((index[:, None] - index) / sigma) ** 2
    kernel = torch.exp(-exponent) * (exponent < 14)  # the far tails would become slow denormal numbers
    return kernel / kernel.sum(1, keepdim=True)


def blur(images: Tensor, sigma: float) -> Tensor:
    """Gaussian blur of the last two axes, in pixels."""
    return filtered(images, *(_gaussian(size, sigma, images.device) for size in images.shape[-2:]))


def along_each_axis(matrix: Tensor, cubes: Tensor) -> Tensor:
    """A constant [new, old] matrix, applied along each of the last three axes."""
    return filtered(cubes, matrix, matrix, matrix)


def blur_cubes(cubes: Tensor, sigma: float) -> Tensor:
    return along_each_axis(_gaussian(cubes.shape[-1], sigma, cubes.device), cubes)


def weighted_blur(images: Tensor, weights: Tensor, sigma: float) -> Tensor:
    """A blur that takes nothing from pixels without weight."""
    return blur(images * weights, sigma) / (blur(weights, sigma) + 1e-3)


@cache
def _overlaps(old: int, new: int, device: torch.device) -> Tensor:
    return _shares(torch.arange(new, device=device) * (old / new), old / new, old)


def _shares(starts: Tensor, pitch: Tensor | float, old: int) -> Tensor:
    """[new, old]: the share of each new pixel that lies in each old one."""
    before = starts[:, None] - torch.arange(old, device=starts.device)
    return (before + pitch).clamp_(0, 1).sub_(before.clamp(0, 1)).div_(pitch)


def window_means(images: Tensor, first: tuple[float, float], pitch: tuple[float, float], pixels: int) -> Tensor:
    """A square window, each of whose pixels is the mean over its area. What lies off the images counts as zero.

    `first` is its outer corner and `pitch` its pixel, both as (column, row) in old pixels, from the images' corner.
    """
    part, first = under_window(images, first, pitch, pixels)
    return means_over(part, uploaded(torch.tensor([first, pitch], dtype=torch.float32), images.device), pixels)


def under_window(
    images: Tensor, first: tuple[float, float], pitch: tuple[float, float], pixels: int
) -> tuple[Tensor, tuple[float, float]]:
    """The part of the images that a window covers, and its corner in that part. A GPU's graphs want them whole."""
    if images.is_cuda:
        return images, first
    box = []
    for start, step, size in zip(first, pitch, images.shape[:-3:-1]):
        low = min(max(math.floor(start), 0), size - 1)
        box.append(slice(low, max(min(math.ceil(start + pixels * step), size), low + 1)))
    return images[..., box[1], box[0]], (first[0] - box[0].start, first[1] - box[1].start)


def means_over(images: Tensor, first_and_pitch: Tensor, pixels: int) -> Tensor:
    """`window_means` within a stage, where the window's place is a [2, 2] tensor."""
    (first, pitch), (rows, columns) = first_and_pitch[..., None], images.shape[-2:]
    across, down = first + pitch * torch.arange(pixels, device=images.device)
    return _shares(down, pitch[1], rows) @ images @ _shares(across, pitch[0], columns).mT


def rebin(images: Tensor, shape: tuple[int, int]) -> Tensor:
    """The same field divided into other pixels, each the mean over its area."""
    (down, odd_rows), (across, odd_columns) = map(divmod, images.shape[-2:], shape)
    if not (odd_rows or odd_columns or suits_cpu_loops(images)):
        return images.unflatten(-1, (shape[1], across)).unflatten(-3, (shape[0], down)).mean((-3, -1))
    return filtered(images, *(_overlaps(old, new, images.device) for old, new in zip(images.shape[-2:], shape)))
