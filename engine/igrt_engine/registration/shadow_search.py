"""The search for a tumour's own shadow in what the rest of today's anatomy leaves of each X-ray.

It is a matched filter. The shadow is slid, scaled and stretched over each view, with each pixel weighted by how well
its neighbourhood is explained, and the views' log-likelihoods are summed on a 3D grid of shifts.
"""

from functools import cache
from typing import Generic, NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from igrt_engine.imaging.similarity import Band, band_pass, local_power
from igrt_engine.projection.reference import lattice, sample

SEARCH_MM = 15.0  # about where the deformation puts it
BAND_MM = (0.7, 2.5)
# Each is a scale, for a tumour that shrinks or grows, and a further stretch from feet to head, as by a deep breath.
_SHAPES = ((0.7, 1.0), (0.8, 1.0), (0.9, 1.0), (1.0, 1.0), (1.1, 1.0), (1.0, 1.08))
_COARSE_MM, _FINE_MM, _FINE_STEPS = 1.25, 0.35, 8
_PRIOR_MM = 5.0  # the standard deviation of the shift along each axis
_RIVAL_MM = 4.0
_NOISE_PIXELS, _CONTRAST_PIXELS = 5, 16  # over which the residual's power and the X-ray's contrast are taken


T = TypeVar("T")  # tensors, or the arrays that they become on the host


class Sighting(NamedTuple, Generic[T]):
    shift_mm: T  # [3], the mean of the posterior
    sd_mm: T  # its spread, over all three axes
    shape: T  # [2]: its scale, and its further stretch from feet to head
    evidence: T  # the log-likelihood of a tumour there, against none at all
    lead: T  # likewise against the best place that is clearly elsewhere
    contrast: T  # [view]: how dark the shadow is, as a share of what the planning CT predicts
    each_view_mm: T  # [view, 3]: the shift by that view alone, which says nothing along its beam


class _Search(NamedTuple):
    """One pass over a coarse grid of shifts, and then over a fine one about its best."""

    sums: Tensor  # [2, shape, view, n, n], weighted: of the shadow times what is left, and of its square
    far: Tensor  # [shape, shift]: the log-posterior on the coarse grid
    fine: Tensor  # [shift, 3]
    each_view: Tensor  # [view, shape, shift]: the log-likelihoods on the fine grid
    near: Tensor  # the log-posterior there
    posterior: Tensor
    shift_mm: Tensor  # its mean
    shape: Tensor


def search_shadow(
    xrays: Tensor, mask: Tensor, background: Tensor, shadow: Tensor, pixels_per_mm: Tensor, band: Band
) -> Sighting[Tensor]:
    """Images are [view, n, n]. `shadow` is the tumour's alone, about the middle; `pixels_per_mm` is [view, 2, 3]."""
    measured, behind, planned = band_pass(torch.stack([xrays, background, shadow]), mask, band)
    power = local_power(torch.stack([behind + planned, measured]), mask, _CONTRAST_PIXELS)
    left = measured * (power[0] / power[1]).sqrt() - behind
    shapes, size = _shapes(xrays.device), xrays.shape[-1]
    templates = band_pass(_moved(shadow, shapes, xrays.new_zeros(3), pixels_per_mm), torch.ones_like(mask), band)
    # Turned end for end, so that a product of spectra is a correlation.
    spectra = torch.fft.rfft2(torch.stack([templates, templates**2]).flip(-2, -1))
    coarse = _ball_of_shifts(round(SEARCH_MM / _COARSE_MM), _COARSE_MM, xrays.device)

    def searched(residual: Tensor) -> _Search:
        # Band-passed noise is shared among the pixels under one blur, so so many of them count as one.
        weights = mask / local_power(residual, mask, _NOISE_PIXELS, floor=0.1) / (8 * torch.pi * band[0] ** 2)
        weighted = torch.fft.rfft2(torch.stack([weights * left, weights]))[:, None]
        sums = torch.fft.irfft2(weighted * spectra, left.shape[-2:]).roll([size // 2 + 1] * 2, (-2, -1))
        likelihoods = sums[0] - sums[1] / 2
        far = _read(likelihoods, coarse, pixels_per_mm).sum(0) + _log_prior(coarse)
        fine = coarse[far.amax(0).argmax()[None]] + _ball_of_shifts(_FINE_STEPS, _FINE_MM, xrays.device)
        each_view = _read(likelihoods, fine, pixels_per_mm)
        near = each_view.sum(0) + _log_prior(fine)
        posterior = near.flatten().softmax(0).view_as(near)
        return _Search(sums, far, fine, each_view, near, posterior, posterior.sum(0) @ fine, posterior.sum(1) @ shapes)

    # The second time, the weights no longer count the tumour's own move as noise.
    first = searched(left - planned)
    moved = band_pass(_moved(shadow, first.shape[None], first.shift_mm, pixels_per_mm)[0], mask, band)
    sums, far, fine, each_view, near, posterior, shift, shape = searched(left - moved)

    product, energy = (_read(sums, fine, pixels_per_mm) * posterior).sum((2, 3)).unbind(1)
    alone = (each_view * posterior.sum(1)[:, None]).sum(1).softmax(1)
    elsewhere = (coarse - shift).norm(dim=1) > _RIVAL_MM
    return Sighting(
        shift,
        (posterior.sum(0) @ (fine - shift).square().sum(1)).sqrt(),
        shape,
        near.max(),
        near.max() - torch.where(elsewhere, far, -torch.inf).max(),
        product / (energy + 1e-9),
        alone @ fine,
    )


def _moved(shadow: Tensor, shapes: Tensor, shift_mm: Tensor, pixels_per_mm: Tensor) -> Tensor:
    """[shape, view, n, n]: the shadow of a tumour of each shape, shifted. The stretch is to first order."""
    (views, size, _), (scale, stretch) = shadow.shape, shapes.mT[..., None, None, None]
    lengthwise = pixels_per_mm[..., 2:] / (pixels_per_mm.square().sum((1, 2), keepdim=True) / 2).sqrt()
    along = lengthwise * lengthwise.mT  # [view, 2, 2], foreshortened where a beam is not square to the patient
    linear = (torch.eye(2, device=shadow.device) - (1 - 1 / stretch) * along) / scale
    centre = (pixels_per_mm @ shift_mm + (size - 1) / 2)[:, None]
    index = lattice(torch.cat([linear, (size - 1) / 2 - (linear * centre).sum(-1, keepdim=True)], -1), (size, size))
    moved = sample(shadow.repeat(len(shapes), 1, 1)[:, None], index.flatten(0, 1), "zeros")
    thickness = scale * (1 + (stretch - 1) * (1 - lengthwise.square().sum(1, keepdim=True)))
    return moved.view(len(shapes), views, size, size) * thickness


def _read(sums: Tensor, shifts_mm: Tensor, pixels_per_mm: Tensor) -> Tensor:
    """[..., view, n, n] correlations at [shift, 3], as [view, ..., shift]."""
    index = shifts_mm @ pixels_per_mm.mT + sums.shape[-1] // 2
    return sample(sums.movedim(-3, 0).flatten(1, -3), index[:, None], "border").view(len(index), *sums.shape[:-3], -1)


def _log_prior(shifts_mm: Tensor) -> Tensor:
    return -shifts_mm.square().sum(1) / (2 * _PRIOR_MM**2)


@cache
def _shapes(device: torch.device) -> Tensor:
    return torch.tensor(_SHAPES, device=device)


@cache
def _ball_of_shifts(steps: int, step_mm: float, device: torch.device) -> Tensor:
    shifts = lattice(F.pad(torch.eye(3) * step_mm, (0, 1), value=-steps * step_mm), (2 * steps + 1,) * 3).flatten(0, 2)
    return shifts[shifts.norm(dim=1) < (steps + 0.5) * step_mm].to(device)
