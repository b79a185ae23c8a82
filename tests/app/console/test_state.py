from dataclasses import astuple, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from igrt_app.state import words
from igrt_app.state.monitoring import LATE_S, BeamHold, HoldCause, MotionMonitor
from igrt_app.state.review import AXES, Concern, Review, Verdict
from igrt_app.state.workflow import Step, Workflow
from igrt_engine.calibration.tolerances import BUILT_IN
from igrt_engine.domain import Cause, Refusal
from igrt_engine.domain.room import Couch
from igrt_engine.geometry import Move
from tests.app.console.standin import ball_patient, fix_of, result_for

STANDARD, RADIOSURGERY = BUILT_IN
PATIENT = ball_patient()
REFUSAL = Refusal(Cause.BLANK, "Blank.")


def found(*error, **options):
    return result_for(PATIENT, Move(*error), **options)


def acquired(flow, result, couch=None):
    assert flow.begin_acquisition()
    held = not isinstance(result, Refusal) and result.couch_on_target is not None
    flow.finish_acquisition(
        result if result is REFUSAL else Review(result, couch or Couch(), STANDARD, breath_hold=held)
    )
    return flow


def accepted(flow):
    flow.finish_accept(flow.begin_accept())
    return flow


@pytest.fixture
def flow():
    return Workflow(has_patient=True, prepared=True, confirmed=True)


def test_nothing_is_acquired_before_identity_is_confirmed():
    assert not Workflow(has_patient=True, prepared=True).begin_acquisition()


@pytest.mark.parametrize("how", ["on the target", "by hand"])
def test_a_verification_does_not_quietly_undo_a_deliberate_offset(flow, how):
    review = acquired(flow, found(5, sag_mm=4, breath_hold=True)).review
    assert review.nudge("longitudinal_mm", 4) if how == "by hand" else review.match_on_target(True)
    review.checked_on_images = True
    accepted(flow)
    assert not acquired(flow, found(0, 4, sag_mm=4)).begin_accept()
    assert f"{how}, and this one would undo that" in words.prompt(flow, "", "")[0]
    assert acquired(flow, found(0, 1)).review.acceptable


def test_the_steps_of_a_fraction(flow):
    steps = [flow.step, acquired(flow, found(5)).step, accepted(flow).step, acquired(flow, found(3)).step]
    assert not flow.review.in_position
    steps += [accepted(flow).step, accepted(acquired(flow, found(0.4))).step]
    assert steps == [Step.ACQUIRE, Step.REVIEW, Step.VERIFY, Step.VERIFY, Step.VERIFY, Step.MONITOR]
    assert flow.accepted.applied == Move()
    flow.begin_monitoring(STANDARD)
    flow.interrupt()
    assert flow.step is Step.CLOSE


def test_a_correction_is_accepted_once(flow):
    review = acquired(flow, found(5)).begin_accept()
    assert flow.begin_accept() is None
    flow.finish_accept(review)
    assert (flow.begin_accept(), flow.reject(), review.nudge("yaw_deg", 1)) == (None, False, False)


def test_an_accept_that_was_not_saved_does_not_count(flow):
    flow.finish_accept(acquired(flow, found(5)).begin_accept(), "The disk is full.")
    assert (flow.accepted, flow.can_monitor, flow.review.verdict) == (None, False, Verdict.OPEN)


def test_a_stale_result_can_be_neither_accepted_nor_monitored_from(flow):
    acquired(flow, found(5)).invalidate("the room was changed")
    assert flow.begin_accept() is None
    accepted(acquired(flow, found(5))).invalidate("the couch was turned")
    assert flow.begin_monitoring(STANDARD) is None


def test_a_refusal_clears_the_figures(flow):
    acquired(accepted(acquired(flow, found(5))), REFUSAL)
    assert (flow.review, flow.result, flow.can_monitor) == (None, None, False)


@pytest.mark.parametrize("radius_mm", [2.01, float("nan")])
def test_a_wide_radius_needs_confirming_again_after_every_edit(radius_mm):
    review = Review(found(5, radius_mm=radius_mm), Couch(), STANDARD)
    for edit in (lambda: review.nudge("lateral_mm", 0.1), review.undo, lambda: review.hold_to(RADIOSURGERY)):
        assert not review.acceptable
        review.checked_on_images = True
        assert review.acceptable
        assert edit()
    assert not review.acceptable


def test_on_target_only_for_a_breath_hold_and_with_the_targets_radius():
    assert not Review(found(5, sag_mm=4), Couch(), STANDARD).match_on_target(True)
    review = Review(found(5, sag_mm=4, breath_hold=True), Couch(), RADIOSURGERY, breath_hold=True)
    assert review.targets[0][1].offset_lps_mm == pytest.approx([0, 0, -4], abs=0.005)
    assert review.radius_mm == 0.3 and review.concerns == [Concern.TARGET_OFF]
    assert review.match_on_target(True)
    assert astuple(review.correction) == pytest.approx((-5, 4, 0, 0, 0, 0), abs=0.005)
    assert review.targets[0][1].offset_lps_mm == pytest.approx([0, 0, 0], abs=0.005)
    assert not review.acceptable


def test_a_four_axis_couch_neither_tilts_nor_hides_the_tilt():
    review = Review(found(1, 2, 3, 2.5, 0, 1), Couch(axes=4), STANDARD)
    assert (review.correction.pitch_deg, review.nudge("pitch_deg", 1)) == (0, False)
    assert review.uncorrected.pitch_deg == pytest.approx(-2.5, abs=0.01)
    assert (review.exceeded_tilts, review.acceptable) == (("pitch_deg",), False)


@given(st.lists(st.tuples(st.sampled_from(AXES), st.sampled_from([-1, -0.1, 0.1, 1])), max_size=12))
def test_undo_gives_back_each_earlier_correction_exactly(nudges):
    review, seen = Review(found(5, -3, 2, 1, 1, -2), Couch(), STANDARD), []
    for axis, step in nudges:
        seen.append(review.correction)
        review.nudge(axis, step)
        assert getattr(review.correction, axis) == pytest.approx(getattr(seen[-1], axis) + step)
    while review.undo():
        assert review.correction == seen.pop()
    assert not seen


@pytest.mark.parametrize(
    ("result", "age_s", "cause", "said"),
    [
        (found(1), 0.5, None, ""),
        (found(0, sag_mm=3.2), 0.5, HoldCause.TARGET_MOVED, "The target is 3.2 mm"),
        (found(0, 4, sag_mm=4), 0.5, HoldCause.BONES_MOVED, "The bones are 4.0 mm"),
        (found(0, 0, 0, 0, 0, 2.5), 0.5, HoldCause.TURNED, "turned"),
        (replace(found(0), target=replace(found(0).target, radius95_mm=6.0)), 0.5, HoldCause.UNCERTAIN, "known only"),
        (REFUSAL, 0.5, HoldCause.REFUSED, "refused"),
        (found(1), LATE_S + 0.1, HoldCause.LATE, "late"),
    ],
)
def test_what_holds_the_beam(result, age_s, cause, said):
    monitor = MotionMonitor(STANDARD)
    assert monitor.hold
    monitor.add(fix_of(found(0)), 9.9, 10)
    monitor.add(fix_of(result), 10, 10 + age_s)
    assert not cause or (monitor.hold.cause is cause and said in monitor.hold.text)
    assert monitor.current == (cause is not HoldCause.LATE)
    assert bool(monitor.hold) == bool(cause) == bool(monitor.holds)


def test_silence_holds_the_beam_and_nothing_releases_it_once_stopped():
    monitor = MotionMonitor(STANDARD)
    monitor.add(fix_of(found(0)), 0, 0.1)
    monitor.tick(LATE_S - 0.1)
    assert not monitor.hold
    monitor.tick(LATE_S + 0.1)
    assert monitor.hold.cause is HoldCause.LATE and not monitor.current
    monitor.stop(5)
    monitor.add(fix_of(found(0)), 6, 6.1)
    assert monitor.hold


def test_after_a_match_on_target_the_bones_are_watched_where_they_were_left(flow):
    acquired(flow, found(0, sag_mm=6, breath_hold=True)).review.match_on_target(True)
    monitor = accepted(flow).begin_monitoring(STANDARD)
    monitor.add(fix_of(found(0, 6, sag_mm=6)), 0, 0.1)
    assert (monitor.hold, monitor.samples[-1].bone_mm) == (None, pytest.approx(0, abs=0.005))


def test_direction_words_describe_what_the_move_does():
    gantry_end, right_side = (0, 100, 0), (100, 0, 0)
    assert Move(pitch_deg=1).transform(gantry_end)[2] > 0
    assert Move(roll_deg=1).transform(right_side)[2] < 0
    assert Move(yaw_deg=1).transform(right_side)[1] > 0  # from above, the right side swings toward the gantry
    said = [words.direction(axis, 1) for axis in AXES]
    assert said == ["Right", "In", "Up", "Gantry end up", "Right side down", "Anticlockwise"]
    assert (words.direction("lateral_mm", -0.04), words.signed(-0.04), words.signed(-2.26)) == (
        "No move",
        "0.0",
        "−2.3",
    )
    assert [words.radius(value) for value in (0.01, 0.3, 2.01)] == ["±0.1", "±0.3", "±2.1"]
    assert words.anatomical(np.array([1, -2, 0.01])) == "1.0 left, 2.0 ant"


@pytest.mark.parametrize(
    ("accepted_deg", "now_deg", "held"), [(1, 1, False), (1, 4, True), (3, 3, False), (3, 6, True)]
)
def test_a_patient_who_rolls_on_a_four_axis_couch_holds_the_beam(flow, accepted_deg, now_deg, held):
    acquired(flow, found(0, 0, 0, 0, accepted_deg), Couch(axes=4)).review.checked_on_images = True
    monitor = accepted(flow).begin_monitoring(STANDARD)
    monitor.add(fix_of(found(0, 0, 0, 0, now_deg)), 0, 0.1)
    assert monitor.hold == (
        BeamHold(HoldCause.TURNED, "The patient has turned by more than the tolerance.") if held else None
    )


def test_bones_in_tolerance_do_not_vouch_for_a_breath_hold_that_misses_the_target(flow):
    accepted(acquired(flow, found(5)))
    assert acquired(flow, found(0, sag_mm=6)).review.acceptable and words.prompt(flow, "", "")[1] == "warn"
    review = acquired(flow, found(0, sag_mm=6, breath_hold=True)).review
    assert not review.acceptable and words.prompt(flow, "", "")[1] == "warn"
    assert review.match_on_target(True) and review.acceptable
