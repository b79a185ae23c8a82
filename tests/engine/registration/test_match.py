from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from igrt_engine.domain import Cause, Encoding, Volume
from igrt_engine.errors import InputError
from igrt_engine.geometry import Grid, Move, Placement, Position
from igrt_engine.projection import resample
from igrt_engine.registration.pose import LEVER_MM, rigid_fit, six_axes_of
from igrt_engine.registration.skeleton import prepare_skeleton
from igrt_engine.simulation import Fault, SimulatedImager, demo_patient
from tests.engine.scenes import ERROR, changed, exposed, imager, independent_exposure, match, miss, prepared


@pytest.mark.parametrize(
    ("position", "lps_to_table", "couch_deg"),
    [
        ("HFS", [[1, 0, 0], [0, 0, 1], [0, -1, 0]], 20),
        ("HFP", [[-1, 0, 0], [0, 0, 1], [0, 1, 0]], 0),
        ("FFS", [[-1, 0, 0], [0, 0, -1], [0, -1, 0]], 0),
        ("FFP", [[1, 0, 0], [0, 0, -1], [0, 1, 0]], 345),
    ],
)
def test_signs_against_images_made_by_scipy(position, lps_to_table, couch_deg):
    placement = Placement(demo_patient().placement.isocentre_lps_mm, Position(position), couch_deg)
    exposure = independent_exposure(lps_to_table, couch_deg, [7, -4, 10], [2.5, -1, 1.5])
    found = match(exposure, replace(prepared().skeleton, placement=placement)).setup_error
    assert found.shift_mm == pytest.approx([7, -4, 10], abs=0.25)
    assert [found.yaw_deg, found.pitch_deg, found.roll_deg] == pytest.approx([2.5, -1, 1.5], abs=0.15)


@pytest.mark.parametrize(
    ("room", "error"), [("45-135", Move(25, -25, 25, 5, -5, 5)), ("oblique", Move(-25, 25, 25, -5, 5, 5))]
)
def test_it_captures_25_mm_and_5_degrees(room, error):
    shift, turn = miss(match(exposed(error, room=room)[0]).setup_error, error)
    assert shift < 0.2
    assert turn < 0.1


@pytest.mark.parametrize("breathing_mm", [-15.0, 25.0])
def test_breathing_does_not_drag_it(breathing_mm):
    assert miss(match(exposed(ERROR, breathing_mm)[0]).setup_error, ERROR)[0] < 0.8


def test_gas_and_a_couch_rail_do_not_drag_it():
    exposure, _ = exposed()
    rows, columns = np.indices((256, 256))
    gas, rail = np.hypot(rows - 190, columns - 90) < 25, abs(columns + 0.1 * rows - 120) < 9
    for number, each in enumerate(exposure.radiographs):
        exposure = changed(exposure, number, pixels=each.pixels * (1 + 0.8 * gas) * (1 - 0.3 * rail))
    assert miss(match(exposure).setup_error, ERROR)[0] < 0.3


def test_excluded_pixels_have_no_say():
    exposure, other = exposed()[0], exposed(Move(lateral_mm=-10))[0].radiographs[0].pixels
    region = np.indices((256, 256))[0] > 140
    hidden = changed(exposure, 0, excluded=region)
    spoilt = changed(hidden, 0, pixels=np.where(region, other, exposure.radiographs[0].pixels))
    assert miss(match(spoilt).setup_error, match(hidden).setup_error)[0] < 0.005
    assert match(spoilt).agreement[0] > 0.9 > 0.7 > match(changed(spoilt, 0, excluded=None)).agreement[0]


@pytest.mark.parametrize("spoil", ["blades", "shutter", "saturation"])
def test_what_shows_no_anatomy_is_left_out(spoil):
    exposure, _ = exposed()
    rows, columns = np.indices((256, 256))
    field = ndimage.gaussian_filter(((abs(rows - 135) < 80) & (abs(columns - 110) < 90)).astype(float), 1.2)
    for number, pixels in enumerate(each.pixels for each in exposure.radiographs):
        spoilt = {
            "blades": np.random.default_rng(0).poisson(pixels * field + 0.15 * np.percentile(pixels, 25)),
            "shutter": pixels * (np.hypot(rows - 128, columns - 128) < 110),
            "saturation": pixels.clip(max=np.percentile(pixels, 70)),
        }
        exposure = changed(exposure, number, pixels=spoilt[spoil])
    found = match(exposure)
    assert miss(found.setup_error, ERROR)[0] < 0.15
    assert min(found.agreement) > 0.9


def test_the_encoding_does_not_matter():
    exposure, _ = exposed()
    pixels = 5000 * np.log(65535 / exposure.radiographs[0].pixels.clip(1))
    logarithmic = changed(exposure, 0, pixels=pixels, encoding=Encoding(logarithmic=True, sign=-1))
    assert miss(match(logarithmic).setup_error, match(exposure).setup_error)[0] < 0.01


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Fault.BLANK, Cause.BLANK),
        (Fault.REPEATED, Cause.REPEATED),
        (Fault.SWAPPED, Cause.SWAPPED),
        (Fault.MIRRORED, Cause.MIRRORED),
        (Fault.WRONG_PATIENT, Cause.MISMATCH),
        (Fault.OUT_OF_RANGE, Cause.OUT_OF_RANGE),
    ],
)
def test_each_fault_is_refused_by_name(fault, cause):
    assert match(exposed(fault=fault)[0]).cause == cause


def test_wrong_polarity_a_flat_image_and_too_much_excluded():
    exposure, _ = exposed()
    assert match(changed(exposure, 1, pixels=np.full((256, 256), 65535))).cause == Cause.BLANK
    assert match(changed(exposure, 1, excluded=np.ones((256, 256), bool))).cause == Cause.UNCERTAIN
    for number, each in enumerate(exposure.radiographs):
        exposure = changed(exposure, number, pixels=each.line_integrals(), encoding=Encoding(logarithmic=True))
    assert match(exposure).cause == Cause.INVERTED


def test_a_spine_that_repeats_exactly_is_refused():
    patient = demo_patient()
    slab = resample(patient.ct, Grid.axial((12, 160, 170), (-160, -150, -130), 2)).hu
    ct = Volume(np.tile(slab, (17, 1, 1)), Grid.axial((204, 160, 170), (-160, -150, -320), 2))
    exposure, _ = SimulatedImager(replace(patient, ct=ct), imager().room).expose(Move(longitudinal_mm=11))
    assert match(exposure, prepare_skeleton(ct, patient.placement)).cause == Cause.UNCERTAIN


def test_an_isocentre_outside_the_ct_and_a_ct_without_bone():
    water = Volume(np.zeros((40, 40, 40), np.int16), Grid.axial((40, 40, 40), -80, 4))
    with pytest.raises(InputError, match="outside the planning CT"):
        prepare_skeleton(water, Placement((0, 0, 200), Position.HFS))
    with pytest.raises(InputError, match="no bone"):
        prepare_skeleton(water, Placement((0, 0, 0), Position.HFS))


@pytest.mark.parametrize("seed", range(5))
def test_a_rigid_fit_ignores_strays_and_its_six_axes_are_scipys(seed):
    rng = np.random.default_rng(seed)
    turn, shift, places = rng.normal(0, 0.2 * seed, 3), rng.normal(0, 9, 3), rng.normal(0, 30, (200, 3))
    places[:, 2] *= seed % 2  # a flat bone must not be mirrored
    moved = Rotation.from_rotvec(turn).apply(places) + shift
    moved[:8] += 15
    assert six_axes_of(rigid_fit(places, moved)) == pytest.approx([*shift, *LEVER_MM * turn], abs=0.02)
