import numpy as np
import pytest
import shapely
import torch
from scipy import ndimage

from igrt_engine.domain import Exposure
from igrt_engine.geometry import Imager
from igrt_engine.imaging.field import within_outlines
from igrt_engine.imaging.filters import window_means
from igrt_engine.imaging.views import line_integrals
from tests.engine.scenes import ERROR, changed, exposed, match, miss

ROWS, COLUMNS = np.indices((256, 256)) - 127.5


def in_field(exposure):
    return line_integrals(Exposure(exposure.radiographs[:1]), torch.device("cpu"))[0].irradiated.numpy() > 0


def polygon(sides, inradius, turn_deg, off_centre):
    angles = np.radians(turn_deg + 360 * np.arange(sides) / sides)[:, None, None]
    return (np.cos(angles) * (COLUMNS - off_centre[0]) + np.sin(angles) * (ROWS - off_centre[1])).max(0) < inradius


@pytest.mark.parametrize("seed", range(8))
def test_a_convex_field_is_found_whatever_its_shape_turn_and_scatter(seed):
    rng, exposure = np.random.default_rng(seed), exposed()[0]
    field = polygon(rng.choice([4, 6, 8, 40]), rng.uniform(42, 85), rng.uniform(0, 90), rng.uniform(-15, 15, 2))
    through, pixels = ndimage.gaussian_filter(field.astype(float), 1), exposure.radiographs[0].pixels
    scatter = rng.uniform(0.03, 0.15) * ndimage.gaussian_filter(pixels * through, 45)
    found = in_field(changed(exposure, 0, pixels=rng.poisson(pixels * through + scatter)))
    assert not (found & ~field).any() and found.sum() > 0.75 * field.sum()


@pytest.mark.parametrize("room", ["45-135", "0-270", "oblique"])
def test_neither_anatomy_nor_a_ball_of_gas_is_taken_for_a_collimator(room):
    exposure = exposed(room=room)[0]
    gas = np.exp(0.045 * np.sqrt((30**2 - ROWS**2 - COLUMNS**2).clip(0)))
    assert in_field(exposure).all()
    assert in_field(changed(exposure, 0, pixels=exposure.radiographs[0].pixels * gas)).all()


def test_the_headers_jaws_are_believed_where_no_edge_shows():
    corners = np.array([(40, 60), (200, 60), (200, 180), (40, 180)], float)
    rows, columns = np.nonzero(in_field(changed(exposed()[0], 0, collimated_to=corners)))
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == (44, 196, 64, 176)


@pytest.mark.parametrize("seed", range(4))
def test_a_stated_field_of_any_shape_holds_the_pixels_that_shapely_finds(seed):
    rng = np.random.default_rng(seed)
    angles, radii = np.sort(rng.uniform(0, 2 * np.pi, 14)), rng.uniform(10, 190, 14)  # concave, and over the edges
    corners = 128 + radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    expected = shapely.contains_xy(shapely.Polygon(corners).buffer(-3), COLUMNS + 127.5, ROWS + 127.5)
    assert expected.any() and (within_outlines(np.zeros((128, 128), np.float32), 256, corners) == expected).all()


def test_a_shutter_that_ends_on_an_odd_column_is_not_blank():
    exposure = exposed()[0]
    for number, each in enumerate(exposure.radiographs):
        exposure = changed(exposure, number, pixels=each.pixels * ((abs(COLUMNS - 3) < 61) & (abs(ROWS) < 70)))
    assert miss(match(exposure).setup_error, ERROR)[0] < 0.2


def test_a_window_has_the_means_and_the_geometry_of_its_part_of_the_panel():
    ramp = torch.arange(40.0)[None] + 100 * torch.arange(30.0)[:, None]
    window = window_means(ramp, (10.0, 4.0), (2.0, 3.0), 4)
    assert window[0, 0] == pytest.approx(10.5 + 500) and window[3, 3] == pytest.approx(16.5 + 1400)
    assert window_means(torch.ones(30, 40), (38.0, -9.0), (4.0, 4.0), 4)[:, 0].tolist() == [0, 0, 0.375, 0.5]
    panel = Imager.on_gantry("0", 0, 1000, 1500, (30, 40), (1.0, 1.0))
    point = panel.unproject([16.5, 14.0], 900)
    assert panel.windowed((10.0, 4.0), (2.0, 3.0), (4, 4)).project(point) == pytest.approx([3, 3])


def test_a_straight_edge_against_air_is_no_blade():
    exposure = exposed()[0]
    pixels = np.where(COLUMNS > 30, 60000, exposure.radiographs[0].pixels.clip(max=1500))
    assert in_field(changed(exposure, 0, pixels=np.random.default_rng(0).poisson(pixels))).all()
