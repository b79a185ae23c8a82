from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from igrt_engine.geometry.frames import affine
from igrt_engine.imaging.similarity import band_pass, weighted_ncc
from igrt_engine.projection import Block
from igrt_engine.projection.cpu import kernels
from igrt_engine.registration.skeleton import Level
from igrt_engine.registration.slabs import in_slabs

SPACING_MM, SHAPE = np.array([2.0, 2.1, 2.5]), (30, 52, 60)


def lumps(rng, spacing_mm=SPACING_MM):
    inside = np.hypot(*(np.indices(SHAPE)[1:].T - [25.5, 29.5]).T) < 24
    values = inside * (1 + 6 * ndimage.gaussian_filter(rng.normal(size=SHAPE), 1.2))
    index_to_mm = affine(np.diag(spacing_mm), -spacing_mm * np.array(SHAPE[::-1]) / 2)
    return Block.of(torch.tensor(values).float(), index_to_mm, 0.7, endless=True)


@pytest.mark.parametrize("seed", range(10))
def test_slabs_give_the_drr_and_its_derivatives_for_rays_near_any_beam(seed):
    rng = np.random.default_rng(seed)
    block, around, out_of_plane = lumps(rng), 36 * seed + rng.uniform(0, 36), rng.uniform(-32, 32) * (seed % 2)
    planned = Rotation.from_euler("ZX", [around, out_of_plane], degrees=True)
    right, beam, up = (Rotation.from_rotvec(rng.uniform(-3, 3, 3), degrees=True) * planned).as_matrix().T
    # The panel reaches past the first and last slices.
    rays = torch.tensor(np.column_stack([2.2 * right, 2.2 * up, -1000 * beam - 52 * (right + up), 1000 * beam])).float()
    slabs, everywhere = in_slabs(block, planned.apply([0, 1, 0]), 2.0), torch.ones(48, 48)
    expected, found = (kernels.project_with_jacobian(each, rays[None], (48, 48))[0] for each in (block, slabs))
    assert slabs.step_mm > 6
    assert abs(found[0].mean() / expected[0].mean() - 1) < 0.002
    expected, found = band_pass(torch.stack([expected, found]), everywhere)
    alike = weighted_ncc(expected, found, everywhere)
    assert alike[0] > 0.99 and alike[1:4][expected[1:4].std((1, 2)) > expected[1:4].std() / 2].min() > 0.9
    shift_mm = torch.linalg.lstsq(expected[1:4].flatten(1).T, (found - expected)[0].view(-1, 1), rcond=0.1).solution
    assert shift_mm.norm() < 0.03


def test_a_steep_beam_and_coarse_voxels_get_no_slabs():
    fine, coarse = lumps(np.random.default_rng(0)), lumps(np.random.default_rng(0), np.array([4.0, 4.0, 2.5]))
    assert in_slabs(fine, np.array([0, 0.5, 0.75**0.5]), 2.0) is fine
    assert in_slabs(coarse, np.array([0.0, 1, 0]), 2.0) is coarse
    assert in_slabs(coarse, np.array([0.0, 1, 0]), 4.0) is not coarse


def test_a_beam_that_wavers_keeps_its_slabs_and_a_gantry_that_turns_does_not_hoard_them():
    block = lumps(np.random.default_rng(0))
    level = Level(2.0, block, replace(block))

    def at(degrees):
        return level.along(Rotation.from_euler("z", degrees, degrees=True).apply([0, 1, 0]))

    first, second = at(45), at(135)
    for degrees in range(50, 100, 10):
        assert at(45.3) is first and at(degrees + 5) is not first
    assert at(135) is not second and torch.equal(at(135)[0].values, second[0].values)
