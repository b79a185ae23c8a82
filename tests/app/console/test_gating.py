"""The beam against frames of one view, a breath's prediction, and a set-up over breaths."""

import math
from dataclasses import replace

import numpy as np
import pytest

from igrt_app.controller import frames
from igrt_app.state.monitoring import HoldCause, MotionMonitor
from igrt_app.state.review import Review
from igrt_engine.calibration.tolerances import BUILT_IN
from igrt_engine.domain import Basis
from igrt_engine.domain.room import Couch
from igrt_engine.domain.tracking import Event
from igrt_engine.geometry import Move
from igrt_engine.records import open_store
from igrt_engine.review.recorded import RecordedFraction
from tests.app.console.standin import ball_patient, fix_of, result_for

STANDARD, PATIENT = BUILT_IN[0], ball_patient()


def show(monitor, at_s, lateral_mm=0.0, sag_mm=0.0, latency_s=0.05, still=False, **fields):
    result = result_for(PATIENT, Move(lateral_mm), sag_mm)
    if still:
        result = replace(result, target=replace(result.target, basis=Basis.BONE, breathes=False))
    monitor.add(fix_of(result, at_s, **fields), at_s, at_s + latency_s)
    return monitor.hold and monitor.hold.cause


def test_one_imager_never_lifts_a_hold_for_a_move():
    monitor = MotionMonitor(STANDARD)
    assert show(monitor, 0, 3.7, still=True) is HoldCause.TARGET_MOVED
    assert show(monitor, 0.5, 1.1, still=True, depth_age_s=0.5) is HoldCause.DEPTH_UNMEASURED
    assert show(monitor, 1.0, 1.1, still=True, depth_age_s=1.0) is HoldCause.DEPTH_UNMEASURED
    assert show(monitor, 1.2, 1.1, still=True, depth_age_s=0.2) is None  # the other imager has now seen it too
    slid = {"events": (Event.SLIDE,), "depth_age_s": 0.3}
    assert show(monitor, 1.5, 0.2, still=True, **slid) is HoldCause.IRREGULAR
    assert show(monitor, 1.7, 0.2, still=True, depth_age_s=0.5) is HoldCause.DEPTH_UNMEASURED


def test_after_a_cough_the_beam_waits_for_the_other_imager():
    monitor = MotionMonitor(STANDARD)
    assert show(monitor, 0.2, depth_age_s=0.2) is None
    assert show(monitor, 0.4, depth_age_s=0.4, events=(Event.IRREGULAR,)) is HoldCause.IRREGULAR
    assert show(monitor, 0.6, depth_age_s=0.6) is HoldCause.DEPTH_UNMEASURED
    assert show(monitor, 0.8, depth_age_s=0.2) is None


def test_each_axis_must_have_been_seen_within_the_tables_image_age():
    monitor = MotionMonitor(replace(STANDARD, image_age_s=20))
    assert show(monitor, 0, still=True, depth_age_s=math.inf) is HoldCause.DEPTH_UNMEASURED
    assert show(monitor, 15, still=True, depth_age_s=15) is None
    monitor.tick(19)
    assert monitor.hold is None
    monitor.tick(21)
    assert monitor.hold.cause is HoldCause.DEPTH_UNMEASURED
    assert show(monitor, 30) is None
    monitor.tick(32)
    assert monitor.hold.cause is HoldCause.LATE  # a target that breathes has moved on by then


def test_a_cough_a_restart_or_unsure_bones_hold_the_beam():
    assert show(MotionMonitor(STANDARD), 0, events=(Event.RESTARTING,)) is HoldCause.RESTARTING
    assert show(MotionMonitor(STANDARD), 0, events=(Event.IRREGULAR,)) is HoldCause.IRREGULAR
    assert show(MotionMonitor(STANDARD), 0, couch_radius95_mm=5.5) is HoldCause.UNCERTAIN


def test_a_verdict_too_slow_to_predict_a_breath_holds_the_beam():
    assert show(MotionMonitor(STANDARD), 0, latency_s=0.7) is HoldCause.LATE
    assert show(MotionMonitor(STANDARD), 0, latency_s=0.7, still=True) is None


@pytest.mark.parametrize("latency_s", [0.03, 0.2])
def test_the_gate_closes_before_the_target_leaves_the_window(latency_s):
    def sag_mm(at_s):
        return 12 * math.sin(math.pi * at_s / 4) ** 2

    monitor, farthest_mm = MotionMonitor(STANDARD), 0.0
    for at_s in np.arange(0, 8, 1 / 15):
        if not show(monitor, at_s, sag_mm=sag_mm(at_s), latency_s=latency_s):
            farthest_mm = max(farthest_mm, sag_mm(at_s + latency_s + 1 / 15))  # by the next verdict
    assert 2 < farthest_mm < (3.2 if latency_s < 0.1 else 3.9)  # unpredicted, it would be 3.9 and 5.3
    assert 0.25 < monitor.duty_cycle < 1 / 3 and monitor.holds == 2  # it is inside for a third of the time
    assert monitor.samples[20].offset_mm == pytest.approx((0, 0, -9), abs=0.01)


def test_a_set_up_over_breaths_aims_at_the_mean_with_no_breath_hold(user, monkeypatch):
    monkeypatch.setattr(frames, "BREATH_S", 0.8)
    monkeypatch.setattr(frames, "FRAME_S", 0.03)
    user.simulate(setup_error=Move(2, 0, 0), breathing_mm=10.0)
    assert user.acquire().flow.review.result.couch_on_target is None
    user.click(user.panel.over_breaths)
    result = user.flow.review.result
    assert result.couch_on_target.shift_mm == pytest.approx([-2, 5, 0], abs=1)
    assert result.target.excursion_mm == pytest.approx((0, 0, 10), abs=1.5) and "mean over" in result.notes[0]
    store, first = open_store(practice=True), user.records[0]
    whole = RecordedFraction.read(store, first.fraction_id)
    assert whole.monitoring == [
        f"Frames taken for a mean over breaths: {len(whole.frames)}.",
        "The patient was not monitored.",
    ]
    counted = user.console.state.session.xray_counts.fraction
    assert counted == 2 + 2 * len(whole.frames) == store.exposure_count(whole.visit.fraction.entry_id)


def test_a_target_that_breathes_out_of_its_itv_must_be_confirmed():
    result = result_for(PATIENT, Move())
    reviews = (
        Review(replace(result, target=replace(result.target, leaves=names)), Couch(), STANDARD)
        for names in ((), ("ITV",))
    )
    assert [review.needs_confirming for review in reviews] == [False, True]
