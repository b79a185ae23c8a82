"""A seeded regression of the whole job. Each limit is about one and a half times the error that was measured."""

from dataclasses import replace

import numpy as np
import pytest

from igrt_engine import Move, guide
from igrt_engine.deformation.rounds import AFRESH
from igrt_engine.registration.pooling import Pooled
from igrt_engine.simulation import Fault
from tests.engine.patients import opened, staged
from tests.engine.scenes import ERROR, miss

OTHER_ERROR = Move(-5, 7, -3, -1, 1.5, -1)
# The patient, the set-up error, the breath, the situation and the room; then the limits of each figure.
CASES = {
    "breath": (("demo", ERROR, 20.0, None, "oblique"), {"couch": 0.3, "turn": 0.2, "target": 0.8, "points": 0.75}),
    "slim": (("slim", OTHER_ERROR, 9.0, None, "oblique"), {"couch": 0.5, "turn": 0.18, "target": 0.5, "points": 0.65}),
    "tumour moved": (("demo", ERROR, 6.0, Fault.TARGET_MOVED, "0-270"), {"couch": 0.45, "turn": 0.15, "target": 0.75}),
    "collimated": (("slim", ERROR, 0.0, Fault.COLLIMATED, "45-135"), {"couch": 0.12, "turn": 0.1, "target": 0.2}),
    "bent spine": (("spine", OTHER_ERROR, 5.0, Fault.BENT, "45-135"), {"couch": 0.25, "turn": 0.8, "target": 0.25}),
    "bent neck": (("neck", ERROR, 0.0, Fault.BENT, "0-270"), {"couch": 0.18, "turn": 0.85, "target": 0.18}),
}


def measured(name):
    """Each figure's error, and its stated radius."""
    scene = CASES[name][0]
    (exposure, truth), prepared = staged(*scene), opened(scene[0])
    points = prepared.patient.target.centroid_lps_mm + np.random.default_rng(0).uniform(-20, 20, (60, 3)) - [0, 35, 0]
    result = guide(prepared, exposure, points_lps_mm=points)
    shift, turn = miss(result.couch, truth.couch)
    return {
        "couch": (shift, result.couch_radius95_mm),
        "turn": (turn, result.rotation_radius95_deg),
        "target": (np.linalg.norm(np.subtract(result.target.today_mm, truth.target_mm)), result.target.radius95_mm),
        "points": (
            np.linalg.norm(result.points.today_lps_mm - truth.locate(points), axis=1),
            result.points.radius95_mm,
        ),
    }


@pytest.mark.parametrize("name", CASES)
def test_errors_stay_small_and_inside_radii_that_are_of_use(name):
    figures = measured(name)
    for figure, limit in CASES[name][1].items():
        errors, radii = figures[figure]
        assert np.mean(errors) < limit, figure
        assert np.mean(errors <= radii) >= 0.9, figure
        assert np.mean(radii) < (4.5 if figure == "points" else 3.0), figure


def without_the_fine_round(monkeypatch):
    monkeypatch.setattr("igrt_engine.guidance.main_job.AFRESH", replace(AFRESH, refinement_passes=0))


def without_the_local_match(monkeypatch):
    monkeypatch.setattr("igrt_engine.guidance.region.pooled", lambda *_: Pooled(np.eye(3, 4), np.zeros((6, 6)), 1.0))


def without_the_tumour_search(monkeypatch):
    monkeypatch.setattr("igrt_engine.guidance.targets._by_its_shadow", lambda *_: None)


@pytest.mark.parametrize(
    ("switch_off", "name", "figure"),
    [
        (without_the_fine_round, "breath", "points"),
        (without_the_local_match, "bent spine", "couch"),
        (without_the_local_match, "bent neck", "turn"),
        (without_the_tumour_search, "tumour moved", "target"),
    ],
)
def test_the_limits_notice_the_loss_of_each_step(monkeypatch, switch_off, name, figure):
    switch_off(monkeypatch)
    assert np.mean(measured(name)[figure][0]) > CASES[name][1][figure]
