"""Whether the two views agree along the one axis that both of them see."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from igrt_engine.geometry import Array
from igrt_engine.imaging.similarity import contrast_normalised
from igrt_engine.registration.gauss_newton import Rendered
from igrt_engine.registration.search import axes_of

_REACH_MM, _STEP_MM = 12.0, 0.5  # less than the distance to the next vertebra, and than half a pixel


class Slides(NamedTuple):
    """Each view's DRR, slid along the common axis to where it fits that view best."""

    slide_mm: Tensor  # [view]
    agreement: Tensor  # [view], there
    bone_alone: Tensor  # [view], likewise


def common_axis(pixels_per_mm: Array) -> Array:
    """The unit vector that is square to both beams, from [2, 2, 3] moves of the image."""
    axis = np.cross(*np.cross(pixels_per_mm[:, 0], pixels_per_mm[:, 1]))
    return axis / np.linalg.norm(axis)


def best_slides(xrays: Tensor, rendered: Rendered, mask: Tensor, weights: Tensor, pixels_per_mm: Tensor) -> Slides:
    """For one guess. `xrays` are band-passed.

    The DRRs of the body and of its bones have an equal say, so that a breath has not.
    The weighted NCC is read between pixels from its Fourier series, since interpolation would favour whole pixels.
    """
    size, weights = xrays.shape[-1], mask * weights[0] * rendered.bone_edges[0]
    along_px = pixels_per_mm @ axes_of(pixels_per_mm)[0, 0]
    levelled = contrast_normalised(torch.cat([xrays[None], rendered.drrs, rendered.bones]), mask) * mask
    xrays, drrs = levelled[0], levelled[1:]
    transforms = torch.fft.rfft2(torch.stack([weights * xrays, *drrs, weights, *drrs**2]).unflatten(0, (2, 3)))
    spectra = transforms[:, :1] * transforms[:, 1:].conj()
    slides_mm = torch.arange(-_REACH_MM, _REACH_MM + _STEP_MM / 2, _STEP_MM, device=xrays.device)
    radians_per_px = 2 * torch.pi * torch.fft.fftfreq(size, device=xrays.device)
    phases = slides_mm[:, None] * along_px[..., None, None] * radians_per_px
    columns, rows = torch.view_as_complex(torch.stack([phases.cos(), phases.sin()], -1)).unbind(1)
    column = torch.arange(size // 2 + 1, device=xrays.device)
    counted = (2 - (column % (size // 2) == 0).float()) / size**2  # the other half of a spectrum is its mirror image
    product, power = (((rows @ spectra) * columns[..., : len(column)]).real * counted).sum(-1)
    ncc = product / (power.clamp(min=0) * (weights * xrays**2).sum((1, 2))[:, None] + 1e-12).sqrt()
    where = ncc.sum(0)[:, 1:-1].argmax(1)
    nearest = where[None, :, None] + torch.arange(3, device=xrays.device)
    before, at, after = ncc.take_along_dim(nearest, 2).unbind(2)
    slope, bend = (after - before) / 2, before + after - 2 * at  # of a parabola through those three
    steps = (-slope.sum(0) / bend.sum(0).clamp(max=-1e-9)).clamp(-1, 1)
    return Slides(slides_mm[1:][where] + steps * _STEP_MM, *(at + steps * (slope + steps * bend / 2)))
