import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from igrt_engine.domain import Anatomy, Volume
from igrt_engine.geometry import Grid, Imager, Move, Placement, Position
from igrt_engine.projection import coarsened, radiograph_mm, resample
from igrt_engine.projection.resampling import displacements_mm

PLACEMENT = Placement((0, 0, 0), Position.HFS)


def centres(grid):
    return grid.to_lps(np.moveaxis(np.indices(grid.shape)[::-1], 0, -1))


def smooth_anatomy(rng):
    field = ndimage.gaussian_filter(rng.normal(0, 40, (3, 12, 12, 12)), (0, 2, 2, 2)).astype(np.float32)
    rigid = PLACEMENT.displacement(Move(*rng.uniform(-4, 4, 6)))
    return Anatomy(rigid, Grid.axial((12,) * 3, -55, 10), field, np.ones_like(field[0]), np.zeros((6,) * 3, "f"))


@given(st.integers(0, 999), st.sampled_from([np.int16, np.float32]))
def test_todays_voxels_come_from_where_the_anatomy_says(seed, dtype):
    rng = np.random.default_rng(seed)
    ct = Volume(rng.integers(-1000, 1000, (30, 40, 50)).astype(dtype), Grid.axial((30, 40, 50), -50, (2, 2.5, 3.5)))
    anatomy, grid = smooth_anatomy(rng), Grid.axial((5, 7, 19), -20, 2.2)
    index = ct.grid.to_index(anatomy.to_planning(centres(grid)))
    expected = ndimage.map_coordinates(ct.hu, np.moveaxis(index, -1, 0)[::-1], float, order=1)
    np.testing.assert_allclose(resample(ct, grid, anatomy).hu, expected, atol=0.1)


@given(st.integers(0, 999))
def test_locating_inverts_the_pull(seed):
    rng = np.random.default_rng(seed)
    anatomy, points = smooth_anatomy(rng), rng.uniform(-40, 40, (20, 3))
    np.testing.assert_allclose(anatomy.to_planning(anatomy.locate(points).today_lps_mm), points, atol=0.01)


@given(st.integers(0, 999))
def test_a_lattice_is_located_like_its_points(seed):
    anatomy, grid = smooth_anatomy(np.random.default_rng(seed)), Grid.axial((4, 5, 19), -70, (8, 30, 40))
    points = centres(grid).reshape(-1, 3)
    found = points + displacements_mm(anatomy, grid).reshape(-1, 3)
    np.testing.assert_allclose(found, anatomy.locate(points).today_lps_mm, atol=0.02)


def test_the_radius_grows_beyond_the_field():
    inside, far = smooth_anatomy(np.random.default_rng(0)).locate([[0, 0, 0], [0, 0, 255]]).radius95_mm
    assert inside == pytest.approx(1, abs=0.01)
    assert far > 40


def test_outside_is_air_unless_the_ends_go_on():
    ct, beyond = Volume(np.zeros((1, 4, 4), np.int16), Grid.axial((1, 4, 4), 0, 1)), Grid.axial((1, 1, 6), (0, 1, 9), 1)
    assert resample(ct, beyond).hu.ravel().tolist() == [-1000] * 6
    assert resample(ct, beyond, endless=True).hu.ravel().tolist() == [0, 0, 0, 0, -1000, -1000]


def test_coarsening_keeps_a_ramp_in_place():
    grid = Grid.axial((41, 20, 23), (5, 6, 7), (0.7, 1.0, 0.9))
    coarse = coarsened(Volume((centres(grid) @ [1, 2, 3]).astype("f"), grid), 2)
    assert coarse.grid.shape == (20, 10, 7)
    np.testing.assert_allclose(coarse.hu, centres(coarse.grid) @ [1, 2, 3], atol=1e-3)


def test_a_ray_through_a_water_box_has_its_length():
    box = Volume(np.zeros((20, 50, 100), np.int16), Grid.axial((20, 50, 100), (-99, -49, -19), 2))
    for gantry_deg, length_mm in ((0, 100), (90, 200), (45, 100 * np.sqrt(2))):
        imager = Imager.on_gantry("", gantry_deg, 1000, 1500, (3, 3), (1, 1))
        assert radiograph_mm(box, imager, PLACEMENT.lps_to_room())[1, 1] == pytest.approx(length_mm, abs=0.3)
