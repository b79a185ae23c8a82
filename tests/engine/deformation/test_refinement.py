from functools import cache

import numpy as np
import pytest
import torch
from scipy import ndimage

from igrt_engine.deformation import refinement
from igrt_engine.deformation.cube import Panels
from igrt_engine.domain import Volume
from igrt_engine.geometry import Grid
from igrt_engine.guidance.criteria import TissueCriteria
from igrt_engine.projection.cpu import kernels

SOURCES, ISOCENTRE = torch.tensor([[707.0, -707, 0], [707, 707, 0]]), torch.zeros(3)
BEAMS = Panels.facing(SOURCES, ISOCENTRE).ray_matrices(128, 153.6)
SHIFT_MM = np.array([0.9, -0.6, 1.2])
PIECE_MM, PIECE_CELL = np.array([21, -15, 9]), (33, 29, 35)
MIDDLE = np.s_[:, 28:36, 28:36, 28:36]


@cache
def lung(seed):
    """A cube of 160 mm with a lung's density and texture."""
    texture = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(80,) * 3), 1)
    return (texture / texture.std() * 300 - 900).clip(-900, 50).astype(np.float32)


@cache
def xrays(seed, piece_mm=0.0):
    """Of that lung, pulled by SHIFT_MM, by scipy alone. A ball 36 mm across is pulled `piece_mm` farther along z."""
    pixels = np.concatenate([np.indices((128, 128))[::-1], np.ones((1, 128, 128))])
    images = []
    for ray_matrices in BEAMS.numpy():
        rays = np.einsum("ij,jrc->irc", ray_matrices[:, :3], pixels)
        places = (
            ray_matrices[:, 3]
            + (rays / np.linalg.norm(rays, axis=0)).T * np.arange(885, 1115, 2.0)[:, None, None, None]
        )
        places[..., 2] += piece_mm * (np.linalg.norm(places - PIECE_MM, axis=-1) < 18)
        index = (places + SHIFT_MM + 79) / 2
        images.append(ndimage.map_coordinates(lung(seed) / 1000 + 1, index.T[::-1], order=1).sum(-1) / 25)
    return torch.tensor(np.array(images))


def refine(images, usable=(1.0, 1.0)):
    ct = refinement.sharp_block(Volume(lung(0), Grid.axial((80,) * 3, -79.0, 2.0)), np.zeros(3), torch.device("cpu"))
    usable = torch.tensor(usable).view(2, 1, 1).expand_as(images)
    estimate = torch.zeros(3, 64, 64, 64), torch.full((64,) * 3, 1.5), torch.full((64,) * 3, 0.2)
    sums = torch.stack([images * usable, usable], 1)
    seen = refinement.Sightlines.through(Panels.facing(SOURCES, ISOCENTRE))
    return refinement.refine(kernels, ct, *estimate, seen, BEAMS, sums, torch.ones_like(images), 2)


def refined(*given):
    return refine(*given).field_mm


def test_a_piece_of_lung_that_has_moved_by_itself_is_missed_at_its_own_depth_alone():
    usual, _ = TissueCriteria().missing_detail
    missing = refine(xrays(0, 7.0)).unfollowed.missing
    assert missing[PIECE_CELL] > 1.5 * usual
    assert missing[33, 35, 29] < usual  # 51 mm behind it, on the same ray
    assert refine(xrays(0)).unfollowed.missing[MIDDLE[1:]].max() < usual


def test_a_shift_of_less_than_a_voxel_is_found_whatever_the_gain_and_trend():
    field = refined(3 * xrays(0) + torch.linspace(0, 2, 128))
    assert np.linalg.norm(field[MIDDLE].numpy().T - SHIFT_MM, axis=-1).mean() < 0.25


def test_one_view_moves_nothing_along_its_beam():
    found = refined(xrays(0), (1.0, 0.0))[MIDDLE].mean((1, 2, 3)).numpy()
    ahead = np.array([-1, 1, 0]) / np.sqrt(2)
    assert found == pytest.approx(SHIFT_MM - (SHIFT_MM @ ahead) * ahead, abs=0.25)


def test_images_of_another_lung_or_of_nothing_move_little():
    assert refined(xrays(1))[MIDDLE].norm(dim=0).mean() < 0.6
    assert not refined(xrays(0), (0.0, 0.0)).any()
    assert refined(torch.zeros(2, 128, 128)).isfinite().all()
