"""The matched filter on a Gaussian lump, whose projections are known in closed form."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from igrt_engine.registration.shadow_search import search_shadow

PIXEL_MM, WIDTH_MM = 0.7, 4.0


def projected(axes, shift_mm=(0, 0, 0), scales=(1, 1, 1)):
    """Along parallel beams. `axes` are each view's [2, 3] directions of columns and rows."""
    covariance = np.diag(WIDTH_MM * np.array(scales)) ** 2
    places_mm = (np.indices((96, 96))[::-1].transpose(1, 2, 0) - 47.5) * PIXEL_MM
    images = []
    for each in axes:
        seen, apart = each @ covariance @ each.T, places_mm - each @ shift_mm
        peak = np.sqrt(2 * np.pi * np.linalg.det(covariance) / np.linalg.det(seen))
        images.append(peak * np.exp(-(apart @ np.linalg.inv(seen) * apart).sum(-1) / 2))
    return torch.tensor(np.array(images)).float()


@pytest.mark.parametrize(("scale", "stretch"), [(1.0, 1.0), (0.8, 1.0), (1.1, 1.0), (1.0, 1.08)])
def test_the_shift_and_the_shape_are_found_from_oblique_views(scale, stretch):
    axes = Rotation.from_euler("zxz", [[45, 65, 30], [135, 65, -30]], degrees=True).as_matrix()[:, :2]
    shift_mm, behind = np.array([3.0, -4.2, 1.7]), torch.randn(2, 96, 96, generator=torch.manual_seed(0))
    xrays = behind + projected(axes, shift_mm, scale * np.array([1, 1, stretch]))
    pixels_per_mm = torch.tensor(axes / PIXEL_MM).float()
    found = search_shadow(xrays, torch.ones(2, 96, 96), behind, projected(axes), pixels_per_mm, (1.0, 3.6))
    assert found.shift_mm.numpy() == pytest.approx(shift_mm, abs=PIXEL_MM / 2)  # it is read linearly between pixels
    assert found.shape.tolist() == pytest.approx([scale, stretch], abs=0.015)
    assert 0.8 < found.contrast.min() <= found.contrast.max() < 1.15  # as `ShadowCriteria` has it for nodules
