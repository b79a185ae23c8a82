import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from igrt_engine import Guidance, Move, SimulatedImager, demo_patient, guide, prepare, todays_ct
from igrt_engine.domain import Basis, Cause, Exposure, Radiograph, Target, Volume
from igrt_engine.domain.volume import in_reach
from igrt_engine.errors import InputError
from igrt_engine.geometry import Grid, Imager, Placement, Position
from igrt_engine.guidance.aim import couch_on_target
from igrt_engine.guidance.checks import placement_of
from igrt_engine.projection import radiograph_mm, resample
from igrt_engine.review.export import _planned_drrs_mm
from igrt_engine.review.pictures import drr
from igrt_engine.simulation import Fault
from tests.engine.scenes import ERROR, changed, exposed, imager, miss, prepared

PLANNED = demo_patient().placement
POINTS = (
    np.array(demo_patient().target.centroid_lps_mm) + np.random.default_rng(0).uniform(-25, 25, (30, 3)) - [0, 25, 0]
)


@cache
def breathing():
    exposure, truth = exposed(ERROR, 12.0, breath_hold=True)
    early = []
    return guide(prepared(), exposure, points_lps_mm=POINTS, on_provisional=early.append), truth, early


def test_couch_target_and_points_are_within_their_radii():
    result, truth, early = breathing()
    shift, turn = miss(result.couch, truth.couch)
    assert shift < min(0.5, result.couch_radius95_mm) <= result.couch_radius95_mm < 2
    assert turn < result.rotation_radius95_deg
    assert [max(miss(each.couch, result.couch)) < 0.2 for each in early] == [True]
    assert np.linalg.norm(np.subtract(result.target.today_mm, truth.target_mm)) < min(2, result.target.radius95_mm)
    errors = np.linalg.norm(result.points.today_lps_mm - truth.locate(POINTS), axis=1)
    on_bones = np.linalg.norm(truth.anatomy.rigid(POINTS) - truth.locate(POINTS), axis=1)
    assert errors.mean() < 0.4 * on_bones.mean()
    assert (errors < result.points.radius95_mm).mean() >= 0.9


def test_points_that_are_read_on_the_device_are_those_of_the_anatomy_even_far_beyond_its_grid():
    points = np.vstack([POINTS, np.random.default_rng(0).normal(0, 250, (40, 3)), [1e6, 0, -1e5]])
    earlier, copy = breathing()[0], pickle.loads(pickle.dumps(breathing()[0]))
    result = guide(prepared(), exposed(ERROR, 12.0, breath_hold=True)[0], points_lps_mm=points, previous=earlier)
    on_host = result.anatomy.locate(points)
    np.testing.assert_allclose(result.points.today_lps_mm, on_host.today_lps_mm, atol=0.01, rtol=0)
    np.testing.assert_allclose(result.points.radius95_mm, on_host.radius95_mm, atol=0.02, rtol=0)
    assert np.array_equal(earlier.anatomy.field_mm, copy.anatomy.field_mm)  # a later result changes nothing of it


def test_the_volumes_show_the_patient_as_they_lie():
    result, truth, _ = breathing()
    ct, box = demo_patient().ct, Grid.axial((50, 50, 60), (-50, -60, -230), 3)
    right = resample(ct, box, truth.anatomy).hu
    on_bones = np.abs(resample(Volume(ct.hu, ct.grid.moved(truth.anatomy.rigid)), box).hu - right).mean()
    assert result.volume.hu.shape == (128, 128, 128)
    assert np.abs(resample(todays_ct(demo_patient(), result), box).hu - right).mean() < 0.55 * on_bones
    assert np.abs(resample(result.volume, box).hu - right).mean() < 0.7 * on_bones


def test_the_whole_volume_loses_nothing_that_has_shifted_past_the_plan():
    result, patient = breathing()[0], demo_patient()
    usual, whole = todays_ct(patient, result), todays_ct(patient, result, whole=True)
    roomy = resample(
        patient.ct, patient.ct.grid.grown_to(np.add(patient.ct.grid.bounds_lps_mm, [[-30], [30]])), result.anatomy
    )
    counts = [int((each.hu > -500).sum()) for each in (usual, whole, roomy)]
    assert usual.hu.shape == patient.ct.hu.shape and counts[0] < 0.995 * counts[1]
    assert counts[1] == pytest.approx(counts[2], rel=1e-3)
    assert np.abs(resample(whole, usual.grid).hu - usual.hu.round()).mean() < 0.1


def test_an_exported_drr_on_fine_pixels_is_that_of_a_ray_for_each():
    fine = Imager.on_gantry("45", 45, 1000, 1500, (200, 240), (0.3, 0.4))
    assert fine.for_voxels(1.4).shape == (36, 58)  # 40 x 64 mm at the isocentre
    (exported,) = _planned_drrs_mm(demo_patient().ct, Exposure((Radiograph(np.ones(fine.shape), fine),)), PLANNED)
    errors = np.abs(exported - radiograph_mm(demo_patient().ct, fine, PLANNED.lps_to_room()))
    assert errors.mean() < 0.2  # millimetres of water, of about 150


@pytest.mark.parametrize("z_mm", [0, 300, 1000, 1995])
def test_a_whole_body_scan_keeps_the_slices_near_the_isocentre_in_their_places(z_mm):
    ct = Volume(5.0 * np.indices((400, 2, 2))[0], Grid.axial((400, 2, 2), 0, 5))
    near = in_reach(ct, (0, 0, z_mm))
    low, high = np.array(near.grid.bounds_lps_mm)[:, 2]
    assert (near.hu.min(), near.hu.max()) == (low, high)
    assert low <= max(z_mm - 450, 0) and min(z_mm + 450, 1995) <= high < low + 920


def test_re_projection_fits_better_than_the_bones_and_the_plan():
    result, _, _ = breathing()
    radiograph = exposed(ERROR, 12.0, breath_hold=True)[0].radiographs[1]
    pictures = [
        drr(prepared(), radiograph.imager, *given, **how)
        for given, how in (([result], {}), ([], {"couch": result.couch}), ([], {}))
    ]
    fits = [np.corrcoef(each.ravel(), radiograph.line_integrals().ravel())[0, 1] for each in pictures]
    assert fits == sorted(fits, reverse=True)


def test_a_result_crosses_to_another_process():
    assert b"torch" not in pickle.dumps(replace(breathing()[0], backend_reason=""))


def test_aiming_at_the_target():
    result, truth, _ = breathing()
    table = result.placement.lps_to_table
    assert result.couch_on_target.transform(table(truth.target_mm)) == pytest.approx(
        table(result.target.planned_mm), abs=2
    )
    assert result.couch_on_target.rotation == pytest.approx(result.couch.rotation)
    placement, target = Placement((0, 0, 0), Position.HFS), Target("", (10, 0, 0), (10, 0, -8), 4.9, Basis.SEEN)
    assert couch_on_target(Move(), target, placement, breath_hold=True) == Move(longitudinal_mm=8)
    assert couch_on_target(Move(), target, placement, breath_hold=False) is None
    assert couch_on_target(Move(), replace(target, breathes=False), placement, breath_hold=False)
    assert couch_on_target(Move(), replace(target, radius95_mm=5.1), placement, breath_hold=True) is None
    assert couch_on_target(Move(), replace(target, basis=Basis.INFERRED), placement, breath_hold=True) is None


def test_one_imager_answers_and_says_what_it_costs():
    exposure, truth = exposed(fault=Fault.BLOCKED)
    result = guide(prepared(), exposure)
    assert miss(result.couch, truth.couch)[0] < result.couch_radius95_mm
    assert result.target.radius95_mm > result.couch_radius95_mm > 0.6
    assert "One imager" in result.notes[0]
    assert result.couch_on_target is None  # free breathing


def test_a_radius_over_five_millimetres_is_refused():
    refusal = guide(prepared(), exposed(ERROR, 20.0, fault=Fault.BLOCKED)[0])
    assert refusal.cause == Cause.UNCERTAIN
    assert "depth" in refusal.reason


def test_a_wide_patient_with_a_short_ct_in_a_small_field():
    patient = demo_patient()
    wide = Volume(patient.ct.hu, Grid(patient.ct.grid.shape, np.diag([1.4, 1.2, 1, 1]) @ patient.ct.grid.index_to_lps))
    placement = replace(patient.placement, isocentre_lps_mm=(70, 90, -115))
    exposure, truth = SimulatedImager(replace(patient, ct=wide, placement=placement), imager("oblique").room).expose(
        ERROR, 6
    )
    short = resample(wide, Grid.covering((-240, -200, -195), (280, 220, -35), 2))
    result = guide(
        prepare(replace(patient, ct=short, placement=placement, target=None)), exposure, points_lps_mm=[70, 90, -115]
    )
    assert miss(result.couch, truth.couch)[0] < result.couch_radius95_mm
    assert np.linalg.norm(result.points.today_lps_mm - truth.locate([70, 90, -115])) < result.points.radius95_mm[0] < 8


def test_tracking_follows_a_breath_without_drifting():
    result, truth, _ = breathing()
    for _ in range(5):
        result = guide(prepared(), exposed(ERROR, 6.0)[0], previous=result)
    settled = guide(prepared(), exposed(ERROR, 6.0)[0], previous=result)
    assert np.linalg.norm(np.subtract(settled.target.today_mm, result.target.today_mm)) < 0.1
    assert np.linalg.norm(np.subtract(settled.target.today_mm, exposed(ERROR, 6.0)[1].target_mm)) < 1.5
    assert miss(settled.couch, truth.couch)[0] < 0.5


def test_tracking_notices_a_couch_move_of_one_vertebra_and_a_swap():
    moved = replace(ERROR, longitudinal_mm=14)
    result = guide(prepared(), exposed(moved)[0], previous=breathing()[0])
    assert isinstance(result, Guidance)
    assert miss(result.couch, moved.inverse())[0] < 0.2
    refusal = guide(prepared(), exposed(fault=Fault.SWAPPED)[0], previous=result)
    assert refusal.cause == Cause.SWAPPED
    assert miss(guide(prepared(), exposed(moved)[0], previous=refusal).couch, moved.inverse())[0] < 0.2


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"patient_id": "another"}, "wrong patient"),
        ({"position": Position.FFS}, "lies FFS"),
        ({"couch_angle_deg": 90}, "different couch angles"),
        ({"pixels": np.ones((100, 100))}, "does not fit"),
        ({"pixels": np.full((256, 256), np.nan)}, "not finite"),
        ({"excluded": np.ones((8, 8), bool)}, "exclusion mask"),
        ({"imager": imager().room.imagers[0]}, "same line"),
    ],
)
def test_an_exposure_that_contradicts_the_plan(fields, message):
    with pytest.raises(InputError, match=message):
        guide(prepared(), changed(exposed()[0], 1, **fields))


@pytest.mark.parametrize(("stated", "intended"), [(358, 0), (0.3, 0), (92.5, 90), (45, 45)])
def test_a_couch_turned_to_correct_yaw_still_aims_at_the_planned_angle(stated, intended):
    exposure = changed(changed(exposed()[0], 0, couch_angle_deg=stated), 1, couch_angle_deg=stated)
    assert placement_of(exposure, replace(demo_patient(), couch_angles_deg=(0, 90))).couch_angle_deg == intended


def test_no_images_and_bad_points():
    with pytest.raises(InputError, match="two X-rays"):
        guide(prepared(), Exposure(()))
    with pytest.raises(InputError, match="three finite"):
        guide(prepared(), exposed()[0], points_lps_mm=[[1, 2]])
