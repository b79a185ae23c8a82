"""An exposure at each size that the match of the skeleton works at."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from igrt_engine.geometry import Array, Placement
from igrt_engine.imaging.filters import rebin
from igrt_engine.imaging.views import SIZE, View, ray_matrices_about_isocentre
from igrt_engine.projection.operators import rebinned_rays
from igrt_engine.runtime.backend import Device

SIZES = (32, 64, 128)


class Binned(NamedTuple):
    """All views at one size, with rays along LPS axes about the isocentre, for the planned set-up."""

    images: Tensor  # [view, n, n]
    mask: Tensor  # 1, and 0 where a pixel cannot be used
    ray_matrices: Tensor  # [view, 3, 4]
    pixels_per_mm: Tensor  # [view, 2, 3]: how far the isocentre's image moves for each millimetre along LPS
    beams: Array  # [view, 3]: unit vectors from the isocentre to each source
    pixel_mm: float
    names: tuple[str, ...]  # of the imagers

    @property
    def size(self) -> int:
        return self.mask.shape[-1]


class Pyramid(NamedTuple):
    coarse: Binned
    middle: Binned
    fine: Binned


def pyramid_of(views: tuple[View, ...], placement: Placement, device: Device) -> Pyramid:
    imagers, to_room = [view.imager for view in views], placement.lps_to_room()
    motion = np.array([each.pixels_per_mm(to_room, placement.isocentre_lps_mm) for each in imagers])
    geometry = np.concatenate([ray_matrices_about_isocentre(imagers, placement), motion.swapaxes(1, 2)], 2)
    levels = device.run(_at_each_size, device.tensor(geometry), *(view.sums for view in views))
    field_mm = SIZE * float(np.mean([each.pixel_at_isocentre_mm for each in imagers]))
    names, sources = tuple(each.name for each in imagers), geometry[..., 3]
    beams = sources / np.linalg.norm(sources, axis=1, keepdims=True)
    return Pyramid(*(Binned(*level, beams, field_mm / size, names) for size, level in zip(SIZES, levels)))


def _at_each_size(geometry: Tensor, *each_views_sums: Tensor) -> list[tuple[Tensor, Tensor, Tensor, Tensor]]:
    """`geometry` is the ray matrices, and beside them the pixels per millimetre, of the views themselves."""
    stacked, levels = torch.stack(each_views_sums, 1), []
    for size in SIZES[::-1]:
        sums, share = stacked = rebin(stacked, (size, size))
        rays, motion = rebinned_rays(geometry[..., :4], SIZE / size), geometry[..., 4:].mT * (size / SIZE)
        levels.append((sums / share.clamp(min=1e-3), (2 * share - 1).clamp(0, 1), rays, motion))
    return levels[::-1]
