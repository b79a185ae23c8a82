"""The least-squares problem of each patch of an image: how far has each layer of depth slid across the beam there?"""

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from igrt_engine.geometry import Array
from igrt_engine.projection.cpu import compiled
from igrt_engine.projection.cpu.banded_loops import TILE, product_tile
from igrt_engine.projection.cpu.lanes import WIDTH, load, store
from igrt_engine.projection.separable import suits_cpu_loops

PATCH = 8  # pixels a side that move as one within a layer
_RIM = 3  # pixels at an image's edge, where its blurs are one-sided and say nothing


def without_rim(weight: Tensor) -> Tensor:
    return F.pad(weight[:, _RIM:-_RIM, _RIM:-_RIM], (_RIM,) * 4)


def patch_moments(bands: Tensor, residual: Tensor, weight: Tensor) -> Tensor:
    """[patch, unknown + 1, unknown]: JᵀJ, and then the row rᵀJ. The unknowns are [right or up × layer].

    `bands` are the layers' band-passed images, [view, layer, n, n]. J is their gradient, r is the residual, and both
    are multiplied by `weight`.
    """
    weight = without_rim(weight)
    if suits_cpu_loops(bands):
        unknowns = 2 * bands.shape[1]
        out = torch.empty(residual.numel() // PATCH**2, unknowns + 1, unknowns)
        given = (each.contiguous().numpy() for each in (bands, residual, weight))
        compiled.run(_moments, *given, out.numpy())
        return out
    band = F.pad(bands, (1,) * 4)
    slopes = band[..., 1:-1, 2:] - band[..., 1:-1, :-2], band[..., 2:, 1:-1] - band[..., :-2, 1:-1]
    columns = torch.cat([slopes[0] / 2, slopes[1] / 2, residual[:, None]], 1) * weight[:, None]
    patches = columns.unflatten(3, (-1, PATCH)).unflatten(2, (-1, PATCH)).permute(0, 2, 4, 1, 3, 5)
    patches = patches.reshape(-1, columns.shape[1], PATCH**2)
    return patches @ patches[:, :-1].mT


@compiled.threaded
def _moments(bands: Array, residual: Array, weight: Array, out: Array) -> None:
    views, layers, size, _ = bands.shape
    side = size // PATCH
    for job in prange(views * side):
        view, top = job // side, job % side * PATCH
        band = np.zeros((PATCH + 2, size + 2, layers), np.float32)  # a strip of patches, with the layers last
        for row in range(max(top - 1, 0), min(top + PATCH + 1, size)):
            for layer in range(layers):
                given, line = bands[view, layer, row], band[row - top + 1, 1:, layer]
                for column in range(size):
                    line[column] = given[column]
        pixels = np.empty((PATCH**2, 2 * layers + 1), np.float32)
        for patch in range(side):
            for pixel in range(PATCH**2):
                row, column, line = pixel // PATCH, patch * PATCH + pixel % PATCH, pixels[pixel]
                counted = weight[view, top + row, column]
                for at in range(0, layers, WIDTH):
                    across = load(band[row + 1, column + 2], at) - load(band[row + 1, column], at)
                    store(line[:layers], at, across * (counted / 2))
                    up = load(band[row + 2, column + 1], at) - load(band[row, column + 1], at)
                    store(line[layers:], at, up * (counted / 2))
                line[2 * layers] = residual[view, top + row, column] * counted
            for row in range(0, 2 * layers + 1, TILE):
                for column in range(0, 2 * layers, WIDTH):
                    product_tile(pixels.T, pixels, row, column, (0, PATCH**2), out[job * side + patch])
