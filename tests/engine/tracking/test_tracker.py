"""The demo patient's tumour, breathing 12 mm every four seconds, against the simulation's truth."""

import copy
import math
import tracemalloc
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from igrt_engine import Fix, Move, Refusal, Tracker, track
from igrt_engine.domain import Basis, Cause
from igrt_engine.domain.tracking import Event
from igrt_engine.errors import InputError
from igrt_engine.runtime.backend import ONE_JOB
from igrt_engine.simulation import Fault
from igrt_engine.tracking.bone_patch import find_bone
from igrt_engine.tracking.key_frame import key_frame
from igrt_engine.tracking.table import row_of
from tests.engine.markers import test_guidance as seeded
from tests.engine.scenes import changed, exposed, prepared

LYING, STEP_S, DEPTHS_MM = Move(2, -1, 1, 0.5, 0, 0.5), 0.5, (0, 2, 6, 10, 12, 10, 6, 2)
SLID = replace(LYING, lateral_mm=5.5, vertical_mm=2.5)  # 3.8 mm, nearly along the first imager's beam
BOTH = (0, 1)
_noise = np.random.default_rng(0)


def frame(number, views=BOTH, lying=LYING, **options):
    """No two frames have the same pixels."""
    exposure, truth = exposed(lying, options.pop("breathing_mm", DEPTHS_MM[number % 8]), **options)
    images = [exposure.radiographs[view] for view in views]
    images = [replace(one, pixels=one.pixels + _noise.integers(0, 2, one.pixels.shape, np.uint16)) for one in images]
    return replace(exposure, radiographs=tuple(images)), truth


def follow(tracker, number, *args, **options):
    exposure, truth = frame(number, *args, **options)
    fix = tracker.follow(exposure, number * STEP_S)
    return fix, math.dist(fix.target.today_mm, truth.target_mm) if isinstance(fix, Fix) else None


@cache
def _taught():
    tracker = Tracker(prepared())
    return tracker, [follow(tracker, number) for number in range(16)]


@pytest.fixture
def tracker():
    """After two breaths seen by both imagers. The next frame is number 16."""
    taught, _ = _taught()
    return copy.deepcopy(taught, {id(each): each for each in (prepared(), prepared().region, taught._key)})


def test_pairs_follow_the_tumour_from_one_whole_result():
    fixes, errors_mm = zip(*_taught()[1])
    assert [fix.events for fix in fixes] == [(Event.STARTED,), *[()] * 15]
    assert np.ptp([fix.target.today_mm[2] for fix in fixes]) > 6
    assert all(error < fix.target.radius95_mm < 2 for fix, error in zip(fixes, errors_mm))
    assert np.mean(errors_mm) < 0.5
    assert max(math.dist(fix.couch.shift_mm, LYING.inverse().shift_mm) for fix in fixes) < 0.7
    assert {(fix.depth_age_s, fix.target.basis) for fix in fixes} == {(0, Basis.SEEN)}


@pytest.mark.parametrize("view", BOTH)
def test_one_view_takes_depth_from_the_learned_path_and_its_radius_grows(tracker, view):
    fixes, errors_mm = zip(*(follow(tracker, number, (view,)) for number in range(16, 33)))
    assert max(errors_mm) < 0.9
    radii_mm = [fix.target.radius95_mm for fix in fixes[::8]]  # at the same phase
    assert _taught()[1][8][0].target.radius95_mm < radii_mm[0] < radii_mm[1] < radii_mm[2] < 4
    assert fixes[-1].depth_age_s == 17 * STEP_S
    across, _, lengthwise = fixes[-1].axis_radii95_mm[0]
    assert lengthwise < across  # which the beam runs partly along


def test_alternating_views_start_tracking_and_keep_the_depth_measured():
    tracker = Tracker(prepared())
    fixes, errors_mm = zip(*[follow(tracker, number, (number % 2,)) for number in range(7, 23)][1:])
    assert {fix.depth_age_s for fix in fixes} == {STEP_S}
    assert all(error < fix.target.radius95_mm for fix, error in zip(fixes, errors_mm))
    assert np.mean(errors_mm[6:]) < 0.7 and fixes[-1].target.radius95_mm < 2.5


def test_a_slide_is_noticed_at_once_and_a_lone_view_owns_up_to_its_depth(tracker):
    fix, error_mm = follow(tracker, 16, (0,), SLID)
    assert Event.SLIDE in fix.events and 3 < error_mm < fix.target.radius95_mm
    assert math.dist(fix.couch.shift_mm, SLID.inverse().shift_mm) < fix.couch_radius95_mm
    fix, error_mm = follow(tracker, 24, (1,), SLID)
    assert error_mm < 1.5 and math.dist(fix.couch.shift_mm, SLID.inverse().shift_mm) < 1
    fix, _ = follow(tracker, 32, (0,), SLID)
    assert math.dist(fix.couch.shift_mm, SLID.inverse().shift_mm) < 1  # the first view alone does not unlearn it


def test_a_slide_by_a_vertebra_starts_afresh(tracker):
    slid = replace(LYING, longitudinal_mm=22)
    fix, error_mm = follow(tracker, 16, BOTH, slid)
    assert Event.STARTED in fix.events and error_mm < 1
    assert math.dist(fix.couch.shift_mm, slid.inverse().shift_mm) < 0.7


@contextmanager
def restart_held_up(tracker):
    """For as long as another job has the engine."""
    tracker._live = True
    with ONE_JOB:
        yield
    tracker._restart.key.result()


def test_live_frames_are_refused_at_once_while_lost_bones_are_looked_for(tracker):
    slid = replace(LYING, longitudinal_mm=22)
    with restart_held_up(tracker):
        assert {follow(tracker, number, BOTH, slid, breathing_mm=0)[0].cause for number in (16, 17)} == {Cause.LOST}
    fix, error_mm = follow(tracker, 18, (1,), slid, breathing_mm=0)
    assert Event.STARTED in fix.events and error_mm < 1 and fix.depth_age_s == 2 * STEP_S


def test_live_frames_after_a_slide_are_followed_and_marked_until_a_whole_result_vouches(tracker):
    with restart_held_up(tracker):
        fixes, errors_mm = zip(*(follow(tracker, number, BOTH, SLID, breathing_mm=0) for number in (16, 17, 18)))
    assert [fix.events for fix in fixes] == [(Event.SLIDE,), (Event.RESTARTING,), (Event.RESTARTING,)]
    fix, error_mm = follow(tracker, 19, BOTH, SLID, breathing_mm=0)
    assert fix.events == (Event.STARTED,) and max(error_mm, *errors_mm) < 1


def test_a_view_from_before_a_slide_is_no_partner_for_one_after_it(tracker):
    fixes = [tracker.follow(frame(0, (0,), SLID)[0], 15 * STEP_S + later_s) for later_s in (0.4, 0.8)]
    assert Event.STARTED not in fixes[1].events
    assert math.dist(fixes[1].couch.shift_mm, SLID.inverse().shift_mm) < fixes[1].couch_radius95_mm


def test_a_roll_is_measured_by_the_second_frame(tracker):
    rolled = replace(LYING, roll_deg=3.5)
    first, second = (follow(tracker, number, BOTH, rolled, breathing_mm=0)[0] for number in (16, 17))
    assert first.events and second.couch.then(rolled).angle_deg < 0.3


def test_a_cough_is_noticed_and_followed(tracker):
    exposure, truth = frame(4)
    fix = tracker.follow(exposure, 15 * STEP_S + 0.07)
    assert fix.events == (Event.IRREGULAR,) and math.dist(fix.target.today_mm, truth.target_mm) < 1


def test_a_hidden_target_is_lost_at_once_and_found_again(tracker):
    exposure, truth = frame(16, (0,))
    image = exposure.radiographs[0]
    column, row = image.imager.project(prepared().patient.placement.lps_to_room()(truth.target_mm)).astype(int)
    pixels, box = image.pixels.copy(), np.s_[row - 16 : row + 16, column - 16 : column + 16]
    pixels[box] = np.roll(pixels, 40, 0)[box]  # other lung in its place
    refusal = tracker.follow(changed(exposure, 0, pixels=pixels), 16 * STEP_S)
    assert refusal.cause is Cause.LOST and "GTV" in refusal.reason
    assert row_of(8.0, refusal).keys() == {"time_s", "status", "ms", "note"}
    assert follow(tracker, 17, (0,))[1] < 1


@pytest.mark.parametrize("fault", [Fault.BLANK, Fault.SWAPPED, Fault.MIRRORED])
def test_a_faulty_frame_is_refused_and_the_next_is_answered(tracker, fault):
    tracker._tried_s = 16 * STEP_S  # so that no whole result is asked
    assert isinstance(follow(tracker, 16, fault=fault)[0], Refusal)
    assert follow(tracker, 17)[1] < 0.7


def test_frozen_late_and_foreign_frames_are_named(tracker):
    exposure, _ = frame(16)
    with pytest.raises(InputError, match="out of order"):
        tracker.follow(exposure, 1.0)
    with pytest.raises(InputError, match="wrong patient"):
        tracker.follow(changed(exposure, 0, patient_id="other"), 8.0)
    assert isinstance(tracker.follow(exposure, 8.0), Fix)
    assert tracker.follow(exposure, 8.5).cause is Cause.REPEATED


def test_a_long_run_neither_drifts_nor_grows(tracker):
    for number in range(16, 48):
        first, _ = follow(tracker, number)
    tracemalloc.start()
    for number in range(48, 64):
        last, _ = follow(tracker, number)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert math.dist(first.target.today_mm, last.target.today_mm) < 0.05
    assert kept < 600_000  # the newest images, and no more


def test_an_inferred_target_is_not_reported_as_tracked():
    blind = replace(prepared(), targets=tuple(replace(one, shadow=None) for one in prepared().targets))
    first, second = track(blind, [(frame(0)[0], 0.0), (frame(4)[0], 2.0)])
    assert second.tracked == () and second.target.radius95_mm > 10
    assert math.dist(first.target.today_mm, second.target.today_mm) < 1
    row = row_of(2.0, second)
    assert (row["basis"], row["followed"]) == ("inferred", "bones") and "not tracked" in row["note"]


def test_markers_are_followed_in_two_views_and_in_one():
    tracker, imager = Tracker(seeded.prepared()), seeded.imager()
    for number, (breathing_mm, views) in enumerate([(0, 2), (9, 2), (5, 1)]):
        exposure, truth = imager.expose(LYING, breathing_mm)
        fix = tracker.follow(replace(exposure, radiographs=exposure.radiographs[:views]), number)
        assert fix.target.basis is Basis.MARKERS and (Event.STARTED in fix.events) == (number == 0)
        assert math.dist(fix.target.today_mm, truth.target_mm) < min(fix.target.radius95_mm, 0.8)
    exposure, _ = imager.expose(LYING, 5, fault=Fault.NO_MARKERS)
    assert tracker.follow(replace(exposure, radiographs=exposure.radiographs[:1]), 3).cause is Cause.LOST


def test_bone_too_faint_to_follow_gives_way_to_the_skeleton_around_it():
    region = prepared().region.region
    faint = replace(region, bone=replace(region.bone, values=region.bone.values / 30))
    patient, (exposure, _) = replace(prepared(), region=replace(prepared().region, region=faint)), frame(0)
    (patch,) = key_frame(patient, exposure, _taught()[0].key_result).bones.values()
    sighting = find_bone(
        patch, frame(0, lying=replace(LYING, longitudinal_mm=22))[0].radiographs, np.array([0, 0, -20.0])
    )
    assert patch.evidence > 50 and sighting.six_axes[:3] == pytest.approx([0, 0, -23], abs=0.7)
