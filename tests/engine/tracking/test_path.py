"""The learned path and the mean over breaths, on motions that are known in closed form."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from igrt_engine.domain import Basis, Target
from igrt_engine.domain.tracking import Fix
from igrt_engine.geometry import Move, Placement, Position
from igrt_engine.segmentation.contours import structure_from_contours
from igrt_engine.tracking.breaths import mean_over_breaths
from igrt_engine.tracking.criteria import DEFAULT_CRITERIA
from igrt_engine.tracking.free_breathing import aimed_at_the_mean
from igrt_engine.tracking.kalman import Gaussian
from igrt_engine.tracking.path import Path
from tests.app.console.standin import ball_patient, result_for

BOTH, ONE = {"A", "B"}, {"A"}


def breath(time_s, period_s=4.0):
    return np.sin(np.pi * time_s / period_s) ** 4


def seen(place, beam=None):
    """A lone view says nothing along its beam, so it is given a wrong depth."""
    beam = np.zeros(3) if beam is None else np.divide(beam, np.linalg.norm(beam))
    return Gaussian(place + 7 * beam, 0.1**2 * np.eye(3) + 100**2 * np.outer(beam, beam))


@given(st.floats(-4, 4), st.floats(-5, 5), st.floats(0, 0.4), st.sampled_from([(1, 1, 0), (0, 1, 0), (1, 1.3, -1)]))
def test_depth_is_learned_with_its_hysteresis(across_mm, ahead_mm, lag_s, beam):
    path = Path(np.zeros(3), 1.0, DEFAULT_CRITERIA)
    for time_s in np.arange(0, 14, 0.25):
        place = np.array([across_mm * breath(time_s), ahead_mm * breath(time_s - lag_s), -15 * breath(time_s)])
        found = path.add(time_s, seen(place, beam if time_s > 9 else None), BOTH)
        assert np.linalg.norm(found.place.mean - place) < 0.8 and not found.irregular


def test_leaving_the_path_is_irregular_and_widens_the_depth():
    usual, strayed = (Path(np.zeros(3), 1.0, DEFAULT_CRITERIA) for _ in range(2))
    for time_s in np.arange(0, 8, 0.25):
        for path in (usual, strayed):
            path.add(time_s, seen(np.array([0, 0, -15 * breath(time_s)])), BOTH)
    on, off = (path.add(8, seen(np.array([x, 0, 0]), (0, 1, 0)), ONE) for path, x in ((usual, 0), (strayed, 5.0)))
    assert off.irregular and not on.irregular
    assert off.place.covariance[1, 1] > 9 * on.place.covariance[1, 1]


def followed(off_mm, rate_hz, views, seconds=14):
    """Each frame's time, answer, and error over radius. Pairs come first, and B sees the target 0.8 mm higher."""
    path, noise = Path(np.zeros(3), 1.0, DEFAULT_CRITERIA), np.random.default_rng(0)
    for number, time_s in enumerate(np.arange(0, seconds, 1 / rate_hz)):
        place = np.array([2, -3, -12]) * breath(time_s) + off_mm(time_s)
        view = views[number % len(views)] if time_s >= 10 else "AB"
        beam, higher_mm = {"A": ((0, 1, 0), -0.4), "B": ((1, 0, 0), 0.4), "AB": (None, 0)}[view]
        found = path.add(time_s, seen(place + noise.normal([0, 0, higher_mm], 0.1), beam), set(view))
        radius_mm = 0.5 + 2 * found.place.covariance.trace() ** 0.5
        yield time_s, found, np.linalg.norm(found.place.mean - place) / radius_mm


@pytest.mark.parametrize("rate_hz", [5, 15])
@pytest.mark.parametrize("views", [["AB"], ["A"], ["A", "B"]], ids=["pairs", "one", "in turn"])
@pytest.mark.parametrize("peak_mm", [(0, 9, 6), (3, -6, 0), (-4, 14, -10)])
def test_a_cough_is_noticed_within_two_frames_and_its_depth_is_owned_up_to(rate_hz, views, peak_mm):
    def cough_mm(time_s):
        return np.multiply(peak_mm, np.sin(np.interp(time_s, [11.75, 11.95, 12.6], [0, np.pi / 2, np.pi])) ** 2)

    frames = list(followed(cough_mm, rate_hz, views, seconds=16))
    flagged_s = [time_s for time_s, found, _ in frames if found.irregular]
    assert 11.75 < flagged_s[0] < 11.81 + 1 / rate_hz and 12.6 < flagged_s[-1] < 13.8
    assert all(share < 1 for time_s, _, share in frames if not 11.75 < time_s < flagged_s[0])
    assert frames[-1][1].place.covariance.trace() < 2


def test_a_target_that_stays_off_its_path_gets_a_new_one_whose_depth_stays_in_doubt():
    *_, (_, found, share) = frames = list(followed(lambda time_s: np.multiply([4, 6, 0], time_s > 11), 10, ["A"], 16))
    assert frames[111][1].irregular and not found.irregular and share < 1


def test_breathing_that_follows_a_breath_hold_soon_raises_no_alarm():
    def held_mm(time_s):
        return np.array([2, -3, -12]) * (1.5 - breath(time_s) if time_s < 14 else 0.5 * breath(time_s, 2.5))

    flagged_s = [time_s for time_s, found, _ in followed(held_mm, 10, ["AB"], 45) if found.irregular]
    assert 14 <= flagged_s[0] < 14.5 and flagged_s[-1] < 30


def test_a_breath_that_has_deepened_for_good_stops_passing_for_a_cough():
    def deeper_mm(time_s):
        return np.array([2, -3, -12]) * ((time_s > 16) * 2.6 * breath(time_s - 16, 6) - 0.8 * breath(time_s))

    flagged_s = [time_s for time_s, found, _ in followed(deeper_mm, 10, ["AB"], 40) if found.irregular]
    assert flagged_s[0] > 16 and flagged_s[-1] < 28


def fixes(times_s, depth_mm=16):
    placement, radii = Placement((0, 0, 0), Position.HFS), (1, 1, 1)
    targets = (Target("GTV", (0, 0, 0), (1, 2, -depth_mm * breath(at_s)), 1.0, Basis.SEEN) for at_s in times_s)
    return [
        Fix(at_s, ("A", "B"), placement, Move(), 1, radii, (one,), (radii,), 0) for at_s, one in zip(times_s, targets)
    ]


@given(st.floats(0, 4), st.floats(9, 15))
def test_the_mean_is_of_whole_breaths_wherever_the_frames_start(start_s, seconds):
    mean = mean_over_breaths(fixes(start_s + np.arange(0, seconds, 0.1)))
    assert mean.complete and mean.breaths >= 1
    assert mean.target.today_mm == pytest.approx((1, 2, -16 * 3 / 8), abs=0.05)  # the mean of sin⁴ is 3/8
    assert mean.excursion_mm == pytest.approx((0, 0, 16), abs=0.1)


def test_half_a_breath_or_a_gap_is_no_mean():
    assert not mean_over_breaths(fixes(np.arange(0, 2.5, 0.1))).complete
    assert not mean_over_breaths(fixes([*np.arange(0, 5, 0.1), *np.arange(7, 14, 0.1)])).complete
    assert mean_over_breaths(fixes(np.arange(0, 5, 0.1), depth_mm=1)).complete


def test_the_excursion_is_set_against_the_envelope_after_the_correction():
    def cylinder(name, radius_mm, half_length_mm, x_mm=0):
        ring = radius_mm * np.array([np.cos(turn := np.linspace(0, 6.2, 40)), np.sin(turn), 0 * turn]).T
        levels = np.arange(-half_length_mm, half_length_mm + 1)
        return structure_from_contours(name, [np.add(ring, (x_mm, 0, z_mm)) for z_mm in levels], 1.0)

    target = cylinder("GTV", 8, 8)
    others = (
        cylinder("ITV", 9, 15),
        cylinder("PTV_5", 14, 20),
        cylinder("PTV other", 14, 20, 80),
        cylinder("Lung", 9, 9),
    )
    patient = replace(ball_patient(), structures=(target, *others), target=target)
    mean = mean_over_breaths(fixes(np.arange(0, 12, 0.1)))
    result = result_for(patient, Move())
    aimed = aimed_at_the_mean(replace(result, placement=Placement((0, 0, 0), Position.HFS)), {0: mean}, patient)
    assert aimed.couch_on_target.shift_mm == pytest.approx([-1, 6, 2], abs=0.05)
    assert aimed.target.leaves == ("ITV",)
    moves, itv, ptv = aimed.notes
    assert "16 mm lengthwise" in moves and ptv.endswith("stays inside PTV_5.")
    assert "leaves ITV by up to 3 mm" in itv  # 10 mm below its mean, in a margin of 7
