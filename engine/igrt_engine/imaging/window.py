"""The part of each X-ray around one place, as finely as the panel shows it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from igrt_engine.geometry import Array, Imager, Transform
from igrt_engine.imaging.filters import means_over, under_window
from igrt_engine.imaging.similarity import Band
from igrt_engine.imaging.views import SIZE, View
from igrt_engine.projection.operators import ray_matrix
from igrt_engine.projection.transfers import uploaded

PIXELS = 96  # a side
_SHARPEST_PIXELS = 0.5


class Cutting(NamedTuple):
    """What a window is cut from, so that the stage that uses it can cut it."""

    maps: tuple[Tensor, ...]  # for each view in turn, `View.panel_sums` and `View.irradiated`
    places: Tensor  # [map, 2, 2]: the window's corner and pixel in each
    pixels: int

    def images_and_mask(self) -> tuple[Tensor, Tensor]:
        means = [means_over(each, place, self.pixels) for each, place in zip(self.maps, self.places)]
        sums, share = torch.stack([sums * in_field for sums, in_field in zip(means[::2], means[1::2])], 1)
        return sums / share.clamp(min=1e-3), (4 * share - 3).clamp(0, 1)


@dataclass(frozen=True, eq=False)
class Window:
    imagers: tuple[Imager, ...]
    cutting: Cutting
    lps_to_room: Transform
    pixel_mm: float  # at that place

    @property
    def images(self) -> Tensor:
        """[view, n, n]: line integrals, up to a gain and an offset."""
        return self._cut[0]

    @property
    def mask(self) -> Tensor:
        """1, and 0 where a pixel cannot be used."""
        return self._cut[1]

    def ray_matrices(self, origin_lps_mm: Array) -> Tensor:
        """[view, 3, 4] along LPS axes about any origin."""
        matrices = self._rays.copy()
        matrices[:, :, 3] -= origin_lps_mm
        return uploaded(torch.from_numpy(matrices.astype(np.float32)), self.cutting.places.device)

    def pixels_per_mm(self, place_lps_mm: Array) -> Array:
        """[view, 2, 3]: how far the image of a place moves for each millimetre along LPS."""
        return np.array([imager.pixels_per_mm(self.lps_to_room, place_lps_mm) for imager in self.imagers])

    def band(self, band_mm: Band) -> Band:
        """The same band in pixels, or a wider one if they are too large for it."""
        sharp = max(_SHARPEST_PIXELS, round(band_mm[0] / self.pixel_mm, 1))
        return sharp, round(sharp * band_mm[1] / band_mm[0], 1)

    @cached_property
    def _cut(self) -> tuple[Tensor, Tensor]:
        return self.cutting.images_and_mask()

    @cached_property
    def _rays(self) -> Array:
        return np.array([ray_matrix(imager, self.lps_to_room, np.zeros(3)) for imager in self.imagers])


def window_about(
    views: tuple[View, ...], lps_to_room: Transform, place_lps_mm: Array, half_width_mm: float, pixels: int = PIXELS
) -> Window:
    """It is wider than asked for where the panel's own pixels are too large to fill it."""
    place, panels = lps_to_room(place_lps_mm), [view.radiograph.imager for view in views]
    sizes_mm = [each.pixel_at_isocentre_mm * (each.matrix[2] @ [*place, 1] / each.matrix[2, 3]) for each in panels]
    pixel_mm = max(2 * half_width_mm / pixels, float(np.max(sizes_mm)))
    imagers, maps, places = [], [], []
    for view, panel, size_mm in zip(views, panels, sizes_mm):
        pitch = pixel_mm / size_mm
        on_panel = np.array([panel.project(place) + 0.5 - pitch * pixels / 2, pitch])
        imagers.append(panel.windowed(tuple(on_panel[0]), tuple(on_panel[1]), (pixels, pixels)))
        for whole, scale in (
            (view.panel_sums, 1),
            (view.irradiated, SIZE / np.array(view.radiograph.pixels.shape[::-1])),
        ):
            first, steps = (on_panel * scale).tolist()
            part, first = under_window(whole, first, steps, pixels)
            maps.append(part)
            places.append([first, steps])
    cutting = Cutting(tuple(maps), uploaded(torch.tensor(places, dtype=torch.float32), maps[0].device), pixels)
    return Window(tuple(imagers), cutting, lps_to_room, pixel_mm)
