"""Two signs of tissue that has moved by itself, too far or too locally for the deformation to follow."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from igrt_engine.deformation.cube import FIELD
from igrt_engine.deformation.patches import PATCH, without_rim
from igrt_engine.imaging.filters import blur, blur_cubes, rebin, weighted_blur
from igrt_engine.imaging.similarity import weighted_mean
from igrt_engine.projection.reference import read_projected
from igrt_engine.projection.separable import doubled, halved

NODES = FIELD // 2  # a side
_MISFIT_PIXELS, _NOISE_PIXELS = 4, 10
_POOLED_NODES = 0.7  # the standard deviation of the neighbourhood that one regression takes in
_PRIOR_PIXELS = 20.0  # detail counts for little until it outweighs so many pixels of noise
_BREATH_FACTOR = 4.0  # a real breath changes all vessels somewhat, and in places by up to so many times the mean


class Unfollowed(NamedTuple):
    """Maps on the field's cells."""

    misfit: Tensor  # the residual's power where a cell shows, as a multiple of what is usual in those images
    missing: Tensor  # the share of the lung's detail that the X-rays lack, beyond what a breath explains

    @classmethod
    def nowhere(cls, like: Tensor) -> "Unfollowed":
        return cls(torch.ones_like(like), torch.zeros_like(like))


def misfit_of(residual: Tensor, weights: Tensor, to_pixel: Tensor) -> Tensor:
    """Vessels that are out of place leave a patch of residual in each view, and the patches cross."""
    mask = (weights > 0.5).float()
    level = (weighted_blur(residual**2, mask, _MISFIT_PIXELS) + 1e-6).log()
    level = (level - weighted_mean(level, mask)) * mask
    return doubled(read_projected(level[:, None], to_pixel, (NODES,) * 3).mean(0)[0]).exp()


def missing_detail(residual: Tensor, weights: Tensor, bands: Tensor, node_of: Tensor, lung: Tensor) -> Tensor:
    """Regresses the residual on each layer's own band-passed image, which tells one depth from another.

    Where a layer's vessels are in place the slope is 0. Where they are not, the X-ray lacks them, and it nears -1.
    `node_of` gives the node of each [view, patch, layer].
    """
    weighted = bands * without_rim(weights / (blur(residual**2, _NOISE_PIXELS) + 0.02**2))[:, None]
    patches = (bands.shape[-1] // PATCH,) * 2
    sums = torch.stack([rebin(weighted * each, patches) for each in (residual[:, None], bands)]).movedim(2, -1)
    nodes = sums.new_zeros(2, NODES**3).index_add_(1, node_of, sums.reshape(2, -1)).view(2, *(NODES,) * 3)
    pixels = PATCH**2 * (math.sqrt(2 * math.pi) * _POOLED_NODES) ** 3  # turns both means into sums
    product, power = blur_cubes(nodes, _POOLED_NODES) * pixels
    in_lung = halved(lung)
    usual = (-(product * in_lung).sum() / ((power * in_lung).sum() + 5 * _PRIOR_PIXELS)).clamp(min=0)
    return doubled(-product / (power + _PRIOR_PIXELS) - _BREATH_FACTOR * usual) * lung
