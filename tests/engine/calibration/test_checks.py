from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from igrt_engine.calibration.daily import correction_text, judge
from igrt_engine.calibration.isocentre import recentred
from igrt_engine.calibration.locating import locate
from igrt_engine.calibration.panel import correct_panel
from igrt_engine.calibration.winston_lutz import analyse
from igrt_engine.domain import Encoding
from igrt_engine.domain.room import Couch
from igrt_engine.errors import InputError
from igrt_engine.geometry import Move
from igrt_engine.io.room_file import read_room
from igrt_engine.io.xray_images import XrayImage
from igrt_engine.simulation.phantom import SimulatedRoom, expose_portal

ROOM = read_room("45-135")
TRUE = SimulatedRoom(ROOM.imagers)
MOVE = np.array([6.0, 10, 14])
BALL = np.zeros(3)


def portal(gantry_deg, ball_mm, rng, couch=0, **build):
    pixels, imager = expose_portal(gantry_deg, ball_mm, rng, **build)
    return XrayImage(Path(f"g{gantry_deg}"), pixels, imager=imager, gantry_deg=gantry_deg, couch_angle_deg=couch)


def restamped(location, **facts):
    radiographs = tuple(replace(each, **facts) for each in location.exposure.radiographs)
    return replace(location, exposure=replace(location.exposure, radiographs=radiographs))


@pytest.fixture(scope="module")
def morning():
    rng = np.random.default_rng(1)
    return [locate(TRUE.expose(ROOM, BALL, rng, at)) for at in ([1.2, 0, 0.5], MOVE + np.array([1.2, 0, 0.5]), BALL)]


def test_a_lone_ball_and_a_turned_phantom_are_located(cube, rng, morning):
    assert morning[1].position_mm == pytest.approx([7.2, 10, 14.5], abs=0.05)
    found = locate(TRUE.expose(ROOM, Move(yaw_deg=1.5).transform(cube), rng, [20, -25, 10]), cube)
    assert found.position_mm == pytest.approx([20, -25, 10], abs=0.05)
    assert found.turn_deg == pytest.approx(1.5, abs=0.05) and found.gap_mm < 0.1
    failed = [measure.name for measure in judge(ROOM, [found], MOVE, False).measures if not measure.passed]
    assert failed == ["Hidden target", "Rotation"]


def test_locating_refuses(cube, rng, morning):
    pair = morning[0].exposure
    twice = replace(
        pair, radiographs=tuple(replace(each, pixels=pair.radiographs[0].pixels) for each in pair.radiographs)
    )
    for exposure, cause in [
        (TRUE.expose(ROOM, cube, rng), "give the phantom's layout"),
        (TRUE.expose(ROOM, cube[:0], rng), "no ball"),
        (restamped(morning[0], couch_angle_deg=90).exposure, "couch angle 0"),
        (twice, "given twice"),
    ]:
        with pytest.raises(InputError, match=cause):
            locate(exposure)


def test_the_daily_check_holds_to_its_tolerance(morning):
    check = judge(ROOM, morning, MOVE, radiosurgery=False)
    assert check.passed and [each.value for each in check.measures] == pytest.approx([1.3, 0, 0, 0], abs=0.06)
    assert judge(ROOM, morning, MOVE, radiosurgery=True).failed
    unfinished = judge(ROOM, morning[:2], MOVE, radiosurgery=False)
    assert not unfinished.passed and not unfinished.failed


def test_the_daily_check_proves_the_couch_signs(morning):
    room = replace(ROOM, couch=Couch(reversed_axes=("vertical",)))
    assert judge(room, morning, MOVE, False).failed and judge(room, morning, MOVE * [1, 1, -1], False).passed
    assert correction_text(room, morning[1]) == "lateral -7.2, longitudinal -10.0, vertical +14.5 mm"


def test_a_misaligned_room_fails_the_daily_check(rng):
    assert judge(ROOM, [locate(SimulatedRoom.built_from(ROOM).expose(ROOM, BALL, rng))], MOVE, False).failed


def test_the_daily_check_refuses_what_proves_nothing(morning):
    old = restamped(morning[0], acquired_at=datetime.now() - timedelta(days=2))
    for locations, move, cause in [
        ([*morning[:2], morning[0]], MOVE, "used twice"),
        ([old, *morning[1:]], MOVE, "today's images"),
        (morning, [10, 10, 0], "each of its three axes"),
    ]:
        with pytest.raises(InputError, match=cause):
            judge(ROOM, locations, move, False)


@pytest.mark.parametrize(("field_mm", "diameter_mm"), [(10, 5), (20, 8), (50, 3)])
def test_winston_lutz_offsets_are_along_columns_and_rows_in_either_polarity(rng, field_mm, diameter_mm):
    image = portal(180, [0.7, 0.4, 0], rng, field_mm=field_mm, ball_diameter_mm=diameter_mm)
    result = analyse([image, replace(image, pixels=60000 - image.pixels)])
    assert [shot.offset_mm for shot in result.shots] == [pytest.approx([-0.7, -0.4], abs=0.05)] * 2
    assert result.ball_mm is None


def test_winston_lutz_finds_the_ball_and_the_wobble(rng):
    sag = {0: 0.3, 90: 0, 180: -0.3, 270: 0}
    images = [portal(angle, [0.5, by - 0.2, 0.8], rng) for angle, by in sag.items()]
    result = analyse([*images, portal(0, [3, 3, 3], rng, couch=45)])
    assert result.ball_mm == pytest.approx([0.5, -0.2, 0.8], abs=0.03)
    assert result.diameters_mm == {"gantry": pytest.approx(0.6, abs=0.03)}


def test_an_unusable_portal_image_gives_no_figure(rng):
    good = portal(0, BALL, rng)
    two = good.pixels * portal(0, [7, 0, 0], rng, field_mm=200).pixels
    for image, cause in [
        (portal(0, [60, 0, 0], rng), "no ball"),
        (replace(good, pixels=two), "more than one"),
        (replace(good, pixels=np.zeros((64, 64), "f")), "no radiation field"),
        (replace(good, pixels=good.pixels[:, 100:]), "runs off"),
        (replace(good, imager=None), "lacks"),
    ]:
        result = analyse([image])
        assert not result.shots and cause in result.unusable["g0"]


def test_recentring_aims_at_the_radiation_isocentre(rng, morning):
    radiation = np.array([0.4, -0.7, 0.2])
    mv = analyse(portal(angle, morning[0].position_mm - radiation, rng) for angle in (0, 90))
    room = recentred(ROOM, morning[0], mv)
    assert locate(TRUE.expose(room, BALL, rng, radiation)).position_mm == pytest.approx([0, 0, 0], abs=0.06)
    last_month = replace(mv, shots=tuple(replace(shot, acquired_at=datetime(2024, 4, 6)) for shot in mv.shots))
    for kv, portals, cause in [
        (morning[1], mv, "did not move"),
        (replace(morning[0], gap_mm=3), mv, "calibrate the geometry"),
        (morning[0], replace(mv, shots=mv.shots[:1]), "90° apart"),
        (morning[0], replace(mv, unusable={"a": "no ball"}), "a: no ball"),
        (restamped(morning[0], acquired_at=datetime(2024, 5, 6)), last_month, "taken on 2024-04-06"),
    ]:
        with pytest.raises(InputError, match=cause):
            recentred(ROOM, kv, portals)


def test_a_panel_correction_flattens_and_repairs(rng):
    gain, dark = rng.normal(1, 0.03, (64, 64)) * np.linspace(0.8, 1.2, 64), rng.normal(200, 20, (64, 64))
    gain[10, 20], gain[40, 41], gain[:, 30] = 0, 2, 0.1
    fit = correct_panel(ROOM, "135", [dark - 5, dark + 5], [dark + 1000 * gain])
    scene = np.linspace(300, 400, 64)[:, None] * np.ones(64)
    corrected = fit.room.corrected("135", dark + scene * gain)
    assert fit.correction.dead.sum() == 66
    assert corrected / corrected.mean() == pytest.approx(scene / scene.mean(), rel=0.005)
    assert fit.room.imagers[1].shape == (64, 64) and fit.room.pixel_mm["135"] == pytest.approx(430 / 64)
    with pytest.raises(InputError, match="panel mode"):
        fit.room.corrected("135", np.zeros((32, 32)))


def test_bad_frames_are_refused(rng):
    dark, flood = np.full((64, 64), 100.0), rng.normal(2000, 10, (64, 64))
    shaded = flood.copy()
    shaded[20:27, 20:27] /= 3
    for room, darks, floods, cause in [
        (ROOM, [flood], [dark], "swapped"),
        (ROOM, [dark], [(flood + 2090).clip(0, 4095)], "saturated"),
        (ROOM, [dark], [shaded], "out of the beam"),
        (ROOM, [dark], [rng.normal(150, 10, (64, 64))], "higher exposure"),
        (ROOM, [dark], [], "at least one flood"),
        (ROOM, [dark, dark[1:]], [flood], "differ in size"),
        (replace(ROOM, preset=False), [dark], [flood], "as many pixels"),
        (replace(ROOM, encoding=Encoding(logarithmic=True)), [dark], [flood], "raw counts"),
    ]:
        with pytest.raises(InputError, match=cause):
            correct_panel(room, "45", darks, floods)
