"""What each figure rests on, and what is said when the images cannot support it."""

import re
from dataclasses import replace
from datetime import timedelta
from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from igrt_engine import MatchRegion, Move, SimulatedImager, guide, todays_ct, with_region
from igrt_engine.domain import Basis, Cause
from igrt_engine.errors import InputError
from igrt_engine.geometry import Grid
from igrt_engine.guidance.notes import GEOMETRY_TAKEN_AS_EXACT
from igrt_engine.io.result_files import result_to_json
from igrt_engine.projection import resample
from igrt_engine.registration.region_match import fit_region
from igrt_engine.simulation import Fault
from tests.engine.patients import BRAIN, HEART, VERTEBRA, ball, opened, staged
from tests.engine.scenes import ERROR, changed, imager, miss


@cache
def guided(name, breathing_mm=0.0, fault=None):
    exposure, truth = staged(name, ERROR, breathing_mm, fault)
    return guide(opened(name), exposure), truth


def off_mm(target, truth):
    return np.linalg.norm(target.today_mm - truth.locate(target.planned_mm)[0])


def test_each_target_has_the_basis_of_what_carries_it():
    result, truth = guided("neck", fault=Fault.BENT)
    assert [(each.basis, each.breathes) for each in result.targets] == [
        (Basis.BONE, False),
        (Basis.BONE, False),
        (Basis.INFERRED, False),
    ]
    vertebra, brain, node = result.targets
    # The skull has turned away from the neck, so the metastasis in it is right only by a match of its own.
    assert np.linalg.norm(truth.anatomy.rigid(BRAIN) - truth.locate(BRAIN)) > 5
    assert off_mm(brain, truth) < brain.radius95_mm < 2
    assert off_mm(vertebra, truth) < vertebra.radius95_mm < 2 and node.radius95_mm > 9
    assert result.region.rest_off_mm > 2 and "within 30 mm" in result.region.description
    document = result_to_json(result)
    assert [each["basis"] for each in document["targets"]] == ["bone", "bone", "inferred"]
    assert document["targets"][0] == document["target"]


def test_bone_is_aimed_at_without_a_breath_hold_and_a_breath_does_not_drag_it():
    exposure, truth = staged("spine", ERROR, 15.0)
    around = VERTEBRA + np.random.default_rng(0).uniform(-6, 6, (20, 3))
    result = guide(opened("spine"), replace(exposure, breath_hold=False), points_lps_mm=[*around, HEART])
    assert result.couch_on_target.shift_mm == pytest.approx(result.couch.shift_mm, abs=0.01)
    on_couch = result.placement.displacement(result.couch.inverse())(around)
    assert result.points.today_lps_mm[:-1] == pytest.approx(on_couch, abs=0.05)
    assert result.points.radius95_mm[:-1].max() < 4 < 11 < result.points.radius95_mm[-1]
    node = result.other_targets[0]
    assert node.basis is Basis.INFERRED and node.breathes and off_mm(node, truth) < node.radius95_mm
    assert any("Node casts no shadow" in note for note in result.notes)


def test_the_volume_follows_a_tumour_that_has_moved_by_itself():
    result, truth = guided("demo", fault=Fault.TARGET_MOVED)
    patient = opened("demo").patient
    assert result.target.basis is Basis.SEEN and not result.changes
    assert result.anatomy.locate(result.target.planned_mm).today_lps_mm[0] == pytest.approx(
        result.target.today_mm, abs=0.05
    )
    box = Grid.axial((25, 25, 25), np.subtract(truth.target_mm, 18), 1.5)
    right, found = resample(patient.ct, box, truth.anatomy).hu, resample(todays_ct(patient, result), box).hu
    unmoved = resample(patient.ct, box, replace(truth.anatomy, field_mm=0 * truth.anatomy.field_mm)).hu
    assert abs(found - right).mean() < 0.45 * abs(unmoved - right).mean()


def test_a_tumour_that_is_gone_is_not_found():
    result, _ = guided("demo", 5.0, Fault.TARGET_GONE)
    assert (result.target.basis, result.target.missing, result.couch_on_target) == (Basis.INFERRED, True, None)
    assert "looked for and not found" in result.notes[0]
    assert result.anatomy.locate(result.target.planned_mm).radius95_mm[0] > 11


def test_a_solid_lung_is_reported_with_its_place_and_size():
    result, truth = guided("demo", 5.0, Fault.SOLID_LUNG)
    (change,) = result.changes
    assert np.linalg.norm(np.subtract(change.centre_lps_mm, truth.target_mm)) < 25
    assert 45 < change.diameter_mm < 100 and 30 < change.water_cc < 310  # the ball that was filled holds 310 cc
    assert "Image in 3D" in result.notes[0] and result.couch_on_target is None


@pytest.mark.parametrize(("seconds", "cause"), [(3, "moved or breathed"), (0, "a panel is out of place")])
def test_views_that_disagree_are_refused_with_the_likelier_cause(seconds, cause):
    exposure, _ = staged("demo", ERROR, 0.0, Fault.SLID)
    earlier = exposure.radiographs[1].acquired_at - timedelta(seconds=seconds)
    refusal = guide(opened("demo"), changed(exposure, 0, acquired_at=earlier))
    assert refusal.cause is Cause.MOVED and cause in refusal.reason
    assert float(re.search(r"disagree by (\S+) mm", refusal.reason)[1]) == pytest.approx(5.0, abs=0.3)


@pytest.mark.parametrize(("gain", "followed"), [(0.005, False), (0.05, True)])
def test_a_bone_that_has_not_settled_is_followed_only_while_it_fits_better(monkeypatch, gain, followed):
    exposure, truth = staged("neck", ERROR, 0.0, Fault.BENT)
    fits = []

    def drifting(*given):
        if fits:
            farther = fits[0].pose + np.outer([2, 0, 0], [0, 0, 0, 1])
            return replace(fits[0], pose=farther, on_bone=fits[0].on_bone + gain)
        fits.append(fit_region(*given))
        return replace(fits[0], settled=False)

    monkeypatch.setattr("igrt_engine.guidance.region.fit_region", drifting)
    assert (miss(guide(opened("neck"), exposure).couch, truth.couch)[0] > 1) == followed


def test_a_small_slide_between_the_images_widens_the_radii():
    (first, _), (second, truth) = staged("demo", replace(ERROR, longitudinal_mm=-7.2)), staged("demo", ERROR)
    result = guide(opened("demo"), changed(second, 0, pixels=first.radiographs[0].pixels))
    assert 0.5 < miss(result.couch, truth.couch)[0] < result.couch_radius95_mm
    assert off_mm(result.target, truth) < result.target.radius95_mm
    assert "two views disagree by 1." in result.notes[0]


def test_the_rooms_own_error_counts_or_is_said_to_be_left_out():
    exact, _ = guided("demo")
    exposure = replace(staged("demo", ERROR)[0], geometry_radius95_mm=1.5, geometry_radius95_deg=0.8)
    stored = guide(opened("demo"), exposure)
    assert stored.couch_radius95_mm == pytest.approx(np.hypot(exact.couch_radius95_mm, 1.5))
    assert stored.rotation_radius95_deg == pytest.approx(np.hypot(exact.rotation_radius95_deg, 0.8))
    assert stored.target.radius95_mm == pytest.approx(np.hypot(exact.target.radius95_mm, 1.5))
    assert GEOMETRY_TAKEN_AS_EXACT in exact.notes and GEOMETRY_TAKEN_AS_EXACT not in stored.notes


@pytest.mark.parametrize(
    "region", [MatchRegion((-90, -100, 20), (90, 100, 165)), MatchRegion.of(ball("Vault", (55.0, -35.0, 100.0), 19))]
)
def test_a_chosen_region_is_the_one_that_the_couch_aligns(region):
    exposure, truth = staged("neck", ERROR, 0.0, Fault.BENT)
    result = guide(with_region(opened("neck"), region), exposure)
    middle = np.mean([result.region.low_lps_mm, result.region.high_lps_mm], 0)
    aligned = result.placement.displacement(result.couch.inverse())(middle)
    assert (
        np.linalg.norm(aligned - truth.locate(middle)) < 1.5 < 5 < np.linalg.norm(aligned - truth.anatomy.rigid(middle))
    )
    assert region.name in result.region.description
    assert off_mm(result.target, truth) < result.target.radius95_mm < 2  # by its own vertebra still


def test_range_limits_apply_to_the_region():
    exposure, _ = staged("neck", Move(pitch_deg=5), 0.0, Fault.BENT, "0-270")
    skull = with_region(opened("neck"), MatchRegion((-90, -100, 20), (90, 100, 165)))
    outcomes = [getattr(guide(each, exposure), "cause", None) for each in (opened("neck"), skull)]
    assert outcomes == [None, Cause.OUT_OF_RANGE]


def test_a_region_that_the_images_do_not_show_gives_no_confident_answer():
    exposure, _ = staged("spine", ERROR, 0.0, Fault.COLLIMATED)
    refusal = guide(with_region(opened("spine"), MatchRegion((-40, 20, -70), (40, 120, -20))), exposure)
    assert refusal.cause is Cause.UNCERTAIN and "the chosen box" in refusal.reason


def test_regions_that_cannot_be_matched():
    with pytest.raises(InputError, match="almost no bone"):
        with_region(opened("demo"), MatchRegion((-70, 20, -150), (-50, 40, -130)))
    for corners in [((0, 0, 0), (10, 0, 10)), ((0, 0, 0), (10, np.nan, 10))]:
        with pytest.raises(InputError, match="two finite corners"):
            MatchRegion(*corners)


def test_a_bone_that_lies_beyond_the_networks_reach_is_searched_for():
    patient = opened("neck").patient
    above = np.clip((patient.ct.grid.places_lps_mm()[..., 2] + 25) / 15, 0, 1) + np.clip(
        (-95 - patient.ct.grid.places_lps_mm()[..., 2]) / 15, 0, 1
    )
    shifted = ndimage.shift(patient.ct.hu, (0, -4, 6), order=1, cval=-1000)  # by 14 mm
    today = replace(patient, ct=replace(patient.ct, hu=(patient.ct.hu * (1 - above) + shifted * above).astype("f")))
    exposure, truth = SimulatedImager(today, imager("0-270").room).expose(ERROR)
    result = guide(opened("neck"), exposure)
    assert miss(result.couch, truth.couch)[0] < min(1, result.couch_radius95_mm) and result.region.rest_off_mm > 12


def test_a_view_that_is_only_noise_over_the_region_widens_the_radius_and_a_clean_one_without_it_refuses():
    exposure, truth = staged("neck", ERROR, 0.0, None, "0-270")
    lateral = exposure.radiographs[1]
    band = abs(np.arange(256)[:, None] - lateral.imager.project(np.zeros(3))[1] + 0.0 * np.arange(256)) < 48
    flat = ndimage.gaussian_filter(lateral.pixels.astype(float), 14)
    noisy = flat * np.random.default_rng(0).normal(1, 0.04, flat.shape)
    starved, erased = (
        guide(opened("neck"), changed(exposure, 1, pixels=np.where(band, each, lateral.pixels)))
        for each in (noisy, flat)
    )
    assert miss(starved.couch, truth.couch)[0] < 1.5 < starved.couch_radius95_mm
    assert erased.cause is Cause.UNCERTAIN
