"""Radiographs as tensors."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from igrt_engine.domain import Exposure, Radiograph
from igrt_engine.geometry import Array, Imager, Placement
from igrt_engine.imaging.field import OUTLINE_PIXELS, unclipped, within_blades, within_outlines, without_leap_to_zero
from igrt_engine.imaging.filters import rebin, window_means
from igrt_engine.projection.operators import ray_matrix
from igrt_engine.projection.transfers import Runner, directly, downloaded, uploaded

SIZE = 256  # pixels a side, at which the whole field is looked at
_SMALLEST_VIEW_MM = 140.0  # at the isocentre; a smaller one would leave the search too little room


@dataclass(frozen=True, eq=False)
class View:
    radiograph: Radiograph
    imager: Imager  # the middle of the panel, as far as the irradiated field goes, in SIZE pixels a side
    sums: Tensor  # [2, SIZE, SIZE]: line integrals times the share of each pixel that can be used, and that share
    panel_sums: Tensor  # likewise on the panel's own pixels, but with what lies behind the collimator
    irradiated: Tensor  # [SIZE, SIZE] over the whole panel: 1 in the field
    line_integrals: Tensor  # of every pixel of the panel, with the gain and offset that its encoding states

    def window(self, first: tuple[float, float], pitch: tuple[float, float], pixels: int) -> tuple[Imager, Tensor]:
        """A part of the panel, as `window_means` takes it: its imager, and its sums."""
        rows, columns = self.radiograph.pixels.shape
        (left, top), (across, down) = (np.array([first, pitch]) * [SIZE / columns, SIZE / rows]).tolist()
        in_field = window_means(self.irradiated, (left, top), (across, down), pixels)
        imager = self.radiograph.imager.windowed(first, pitch, (pixels, pixels))
        return imager, window_means(self.panel_sums, first, pitch, pixels) * in_field


def line_integrals(exposure: Exposure, place: torch.device, run: Runner = directly) -> tuple[View, ...]:
    views, usable = zip(*_views_of(exposure.radiographs, place, run))
    share = max(map(_share_in_use, views, usable))  # one for both, so that swapped images can still be recognised
    return views if share > 0.8 else tuple(_cropped(view, share) for view in views)


def view_of(radiograph: Radiograph, place: torch.device) -> View:
    return _views_of((radiograph,), place, directly)[0][0]


def _views_of(radiographs: tuple[Radiograph, ...], place: torch.device, run: Runner) -> list[tuple[View, Array]]:
    """Each with the [SIZE, SIZE] pixels that can be used."""
    stated = [
        each.encoding.line_integrals(uploaded(torch.from_numpy(each.pixels.astype(np.float32)), place), torch.log)
        for each in radiographs
    ]
    excluded = (each.excluded for each in radiographs)
    allowed = [None if each is None else uploaded(torch.tensor(each == 0).float(), place) for each in excluded]
    panels = run(_normalised, stated, allowed)
    thumbnails, shares = downloaded(panels.thumbnails, panels.shares)
    views = []
    for number, image in enumerate(radiographs):
        sums, irradiated, usable = panels.sums[number], panels.within_blades[number], shares[number] > 0.5
        jaws_px, shape = image.collimated_to, image.pixels.shape
        stated_px = None if jaws_px is None else (jaws_px + 0.5) * SIZE / shape[::-1] - 0.5
        if (within := within_outlines(thumbnails[number], SIZE, stated_px)) is not None:
            in_field = uploaded(torch.from_numpy(within.astype(np.float32)), place)
            sums, irradiated, usable = sums * in_field, irradiated * in_field, usable & within
        imager = image.imager.windowed((0, 0), (shape[1] / SIZE, shape[0] / SIZE), (SIZE, SIZE))
        views.append((View(image, imager, sums, panels.own_sums[number], irradiated, stated[number]), usable))
    return views


class _Panels(NamedTuple):
    own_sums: list[Tensor]  # each as `View.panel_sums`
    sums: Tensor  # [view, 2, SIZE, SIZE], as `View.sums`, within straight blades
    shares: Tensor  # the second of those
    within_blades: Tensor
    thumbnails: Tensor  # in which to look for the collimator's outline


def _normalised(each_views_values: list[Tensor], each_views_allowed: list[Tensor | None]) -> _Panels:
    own_sums, images = [], []
    for values, allowed in zip(each_views_values, each_views_allowed):
        mask = unclipped(values) if allowed is None else unclipped(values) * allowed
        values = without_leap_to_zero(values)
        centred = values - values.mean(-1).mean()  # gain and offset carry no meaning here
        values = centred / (centred[::4, ::4].square().mean().sqrt() + 1e-6)
        own_sums.append(torch.stack([values * mask, mask]))
        images.append(rebin(values, (SIZE, SIZE)))
    binned = torch.stack(images)
    in_field = within_blades(binned)
    sums = torch.stack([rebin(each, (SIZE, SIZE)) for each in own_sums]) * in_field[:, None]
    return _Panels(own_sums, sums, sums[:, 1], in_field, rebin(binned, (OUTLINE_PIXELS,) * 2))


def _share_in_use(view: View, usable: Array) -> float:
    """Of the panel's width, about its middle, that holds every pixel that can be used."""
    reach_px = abs(np.flatnonzero(usable.any(0) | usable.any(1)) - (SIZE - 1) / 2).max(initial=0) + 0.5
    return max(2.1 * reach_px, _SMALLEST_VIEW_MM / view.imager.pixel_at_isocentre_mm.min()) / SIZE


def _cropped(view: View, share: float) -> View:
    """A small field would otherwise have too few pixels at the coarse sizes of the match."""
    rows, columns = view.radiograph.pixels.shape
    first, pitch = (columns * (1 - share) / 2, rows * (1 - share) / 2), (columns * share / SIZE, rows * share / SIZE)
    imager, sums = view.window(first, pitch, SIZE)
    return replace(view, imager=imager, sums=sums)


def ray_matrices_about_isocentre(imagers: list[Imager], placement: Placement) -> Array:
    """[view, 3, 4] along LPS axes, for the planned set-up."""
    to_room, isocentre = placement.lps_to_room(), np.array(placement.isocentre_lps_mm)
    return np.array([ray_matrix(imager, to_room, isocentre) for imager in imagers])
