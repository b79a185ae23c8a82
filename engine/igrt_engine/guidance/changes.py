"""Tissue that has come or gone, as when a lung collapses: a broad shadow that both X-rays add to their DRRs."""

from functools import lru_cache

import numpy as np
from scipy import ndimage

from igrt_engine.deformation.cube import PANEL_MM, VOXEL_MM, VOXELS
from igrt_engine.deformation.estimate import Estimate
from igrt_engine.deformation.prepared import Cube
from igrt_engine.deformation.unexplained import BROAD_PIXELS
from igrt_engine.domain import AnatomyChange
from igrt_engine.geometry import Array, apply_affine
from igrt_engine.guidance.criteria import ChangeCriteria

_PIXEL_MM = PANEL_MM / BROAD_PIXELS
_STRIDE = 4  # voxels of the cube between the places that are tried
_SMOOTHING_MM = 6.0
_USUAL_RESIDUAL_MM = 4.0  # of water
_RIDGE = 1e-4  # against sums over thousands of pixels: it only keeps a blank view from being singular


def anatomy_changes(
    cube: Cube, estimate: Estimate, broad_images: Array, to_broad_pixel: Array, criteria: ChangeCriteria
) -> tuple[AnatomyChange, ...]:
    """At most one gain and one loss. One view cannot tell the patient from a couch rail, so it finds none."""
    if broad_images.shape[1] < 2:
        return ()
    residuals = _residuals_mm(*broad_images)
    signs = [sign for sign in (1, -1) if (sign * residuals).max((1, 2)).min() >= criteria.least_thickness_mm]
    if not signs:
        return ()
    index = _near(tuple(cube.grid.to_index(estimate.placement.isocentre_lps_mm)), criteria.reach_mm)
    seen = np.array([apply_affine(each, index) for each in to_broad_pixel])
    pixels = np.rint(seen[..., 1::-1] / seen[..., 2:]).astype(int).clip(0, BROAD_PIXELS - 1)
    found = (_change(sign, residuals, pixels, estimate.rigid(cube.grid.to_lps(index)), criteria) for sign in signs)
    return tuple(change for change in found if change)


@lru_cache(maxsize=4)
def _near(isocentre: tuple[float, ...], reach_mm: float) -> Array:
    """The [place, 3] voxels of the cube that are tried, about the isocentre's own."""
    index = np.indices((VOXELS // _STRIDE,) * 3).reshape(3, -1).T * _STRIDE + _STRIDE // 2
    return index[VOXEL_MM * np.linalg.norm(index - isocentre, axis=1) < reach_mm]


def _change(
    sign: int, residuals: Array, pixels: Array, places: Array, criteria: ChangeCriteria
) -> AnatomyChange | None:
    """`pixels` are [view, place, (row, column)]."""
    in_both = np.min([sign * residual[tuple(at.T)] for residual, at in zip(residuals, pixels)], 0)
    peak = in_both.argmax()
    if in_both[peak] < criteria.least_thickness_mm:
        return None
    shadows = []
    for residual, at in zip(residuals, pixels):
        labels, _ = ndimage.label(sign * residual > in_both[peak] / 3)
        shadows.append(labels == labels[tuple(at[peak])])
    water_cc = min(sign * residual[shadow].sum() for residual, shadow in zip(residuals, shadows)) * _PIXEL_MM**2 / 1000
    if water_cc < criteria.least_water_cc:
        return None
    within = np.all([shadow[tuple(at.T)] for shadow, at in zip(shadows, pixels)], 0)
    x, y, z = np.average(places[within], 0, in_both[within] ** 2).tolist()
    diameter_mm = 2 * _PIXEL_MM * np.sqrt(min(shadow.sum() for shadow in shadows) / np.pi)
    return AnatomyChange((x, y, z), float(diameter_mm), float(sign * water_cc))


def _residuals_mm(xrays: Array, drrs: Array, weights: Array) -> Array:
    """[view, n, n]: each X-ray less its DRR, once the DRR has been given the X-ray's contrast, scatter and heel effect.

    That is a robust regression, by reweighted least squares, so that the change itself does not pull it.
    """
    usable = weights > 0.5
    counts = usable.sum((1, 2), keepdims=True)
    usable = usable & (counts >= BROAD_PIXELS)
    images = np.empty((len(xrays), 6, BROAD_PIXELS, BROAD_PIXELS), np.float32)  # five that explain the last
    across = np.arange(BROAD_PIXELS, dtype=np.float32) / BROAD_PIXELS - 0.5
    depth = (drrs - (drrs * usable).sum((1, 2), keepdims=True) / counts.clip(1).astype(np.float32)) / 100
    for number, term in enumerate((depth, depth * depth, 1, across[:, None], across, xrays)):
        images[:, number] = term
    terms, fitted = images.reshape(len(xrays), 6, -1), usable.reshape(len(xrays), 1, -1).astype(np.float32)
    say = fitted
    for _ in range(6):
        sums = ((terms * say) @ terms.swapaxes(1, 2)).astype(float)
        fit = np.linalg.solve(sums[:, :5, :5] + _RIDGE * np.eye(5), sums[:, :5, 5:]).swapaxes(1, 2).astype(np.float32)
        # Scatter flattens the X-ray behind thick tissue, where a residual then means little.
        slope = np.maximum(fit[..., :1] + 2 * fit[..., 1:2] * terms[:, :1], 0.7 * abs(fit[..., :1]) + 1e-6) / 100
        residual_mm = (terms[:, 5:] - fit @ terms[:, :5]) / slope
        say = fitted / (1 + (residual_mm / _USUAL_RESIDUAL_MM) ** 2)
    return ndimage.gaussian_filter((residual_mm * fitted).reshape(xrays.shape), _SMOOTHING_MM / _PIXEL_MM, axes=(1, 2))
