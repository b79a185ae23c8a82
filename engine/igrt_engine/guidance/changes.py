"""Tissue that has come or gone, as when a lung collapses: a broad shadow that both X-rays add to their DRRs."""

import numpy as np
from scipy import ndimage

from igrt_engine.deformation.cube import PANEL_MM, VOXELS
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


def anatomy_changes(
    cube: Cube, estimate: Estimate, broad_images: Array, to_broad_pixel: Array, criteria: ChangeCriteria
) -> tuple[AnatomyChange, ...]:
    """At most one gain and one loss. One view cannot tell the patient from a couch rail, so it finds none."""
    views = broad_images.swapaxes(0, 1)
    if len(views) < 2:
        return ()
    residuals = np.array([_residual_mm(*view) for view in views])
    index = np.indices((VOXELS // _STRIDE,) * 3).reshape(3, -1).T * _STRIDE + _STRIDE // 2
    places = cube.grid.to_lps(index)
    near = np.linalg.norm(places - estimate.placement.isocentre_lps_mm, axis=1) < criteria.reach_mm
    seen = np.array([apply_affine(each, index[near]) for each in to_broad_pixel])
    pixels = np.rint(seen[..., 1::-1] / seen[..., 2:]).astype(int).clip(0, BROAD_PIXELS - 1)
    found = (_change(sign, residuals, pixels, estimate.rigid(places[near]), criteria) for sign in (1, -1))
    return tuple(change for change in found if change)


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


def _residual_mm(xray: Array, drr: Array, weights: Array) -> Array:
    """The X-ray less its DRR, once the DRR has been given the X-ray's contrast, scatter and heel effect.

    That is a robust regression, by reweighted least squares, so that the change itself does not pull it.
    """
    usable = weights > 0.5
    if usable.sum() < BROAD_PIXELS:
        return np.zeros_like(xray)
    rows, columns = np.array(np.nonzero(usable)) / BROAD_PIXELS - 0.5
    depth, measured = (drr[usable] - drr[usable].mean()) / 100, xray[usable]
    terms = np.column_stack([depth, depth**2, np.ones_like(depth), rows, columns])
    say = np.ones_like(depth)
    for _ in range(6):
        fit = np.linalg.lstsq(terms.T * say @ terms, terms.T * say @ measured)[0]
        # Scatter flattens the X-ray behind thick tissue, where a residual then means little.
        slope = np.maximum(fit[0] + 2 * fit[1] * depth, 0.7 * abs(fit[0]) + 1e-6) / 100
        residual_mm = (measured - terms @ fit) / slope
        say = 1 / (1 + (residual_mm / _USUAL_RESIDUAL_MM) ** 2)
    image = np.zeros(xray.shape)
    image[usable] = residual_mm
    return ndimage.gaussian_filter(image, _SMOOTHING_MM / _PIXEL_MM)
