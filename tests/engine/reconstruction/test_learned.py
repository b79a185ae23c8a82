from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from igrt_engine.domain import Encoding, Radiograph, Room, Volume
from igrt_engine.errors import InputError
from igrt_engine.geometry import Imager, Move, Placement, Position
from igrt_engine.io.room_file import read_room
from igrt_engine.metrics import psnr_db
from igrt_engine.projection import coarsened, resample
from igrt_engine.reconstruction.learned import WATER_MM, reconstruct_learned
from igrt_engine.runtime.backend import open_backend
from igrt_engine.simulation import SimulatedImager, demo_patient

PAIR, SIX = (45, 135), (0, 30, 60, 90, 120, 150)
SEEN = np.s_[30:98]


@cache
def patient(position="HFS", couch_deg=0.0):
    demo = demo_patient()
    isocentre = np.mean(demo.ct.grid.bounds_lps_mm, 0) + np.array([30, 15, 0])
    return replace(demo, ct=coarsened(demo.ct, 3), placement=Placement(tuple(isocentre), Position(position), couch_deg))


@cache
def gantry(angles, sad=1000, shape=(128, 128), shift=0):
    return tuple(Imager.on_gantry(f"{a}", a, sad, 1.5 * sad, shape, (3.36, 3.36), None, (shift, 0)) for a in angles)


@cache
def expose(imagers, who):
    return SimulatedImager(who, Room("test", imagers)).expose(Move())[0].radiographs


def reconstruct(model, radiographs, who):
    return reconstruct_learned(open_backend(model, "cpu"), radiographs, who.placement.lps_to_room())


def score(volume, who):
    return psnr_db(volume.hu[SEEN], resample(who.ct, volume.grid, endless=True).hu[SEEN])


@pytest.mark.parametrize(("model", "position"), [*(("xtransct", each) for each in Position), ("trans-cbct", "FFP")])
def test_the_default_room_works_in_every_lying_position(model, position):
    who = patient(position)
    volume = reconstruct(model, expose(gantry(PAIR), who), who)
    assert volume.hu.shape == (128, 128, 128) and np.allclose(
        volume.grid.to_lps([63.5] * 3), who.placement.isocentre_lps_mm
    )
    assert score(volume, who) > 18.5
    for axis in range(3):
        assert score(volume, who) > score(Volume(np.flip(volume.hu, axis), volume.grid), who) + 1.5
    assert (volume.hu[:2] == -1000).all(), "no image looks there"


@pytest.mark.parametrize("model", ["trans-cbct", "trans2-cbct"])
def test_more_views_give_a_better_volume(model):
    two, six = (
        score(reconstruct(model, expose(gantry(each), patient()), patient()), patient()) for each in (PAIR, SIX)
    )
    assert two > 18.5 and six > two + 2


def test_what_an_encoding_does_not_state_changes_nothing():
    radiographs = expose(gantry(PAIR), patient())

    def volume(pixels, encoding):
        changed = [replace(each, pixels=pixels(each), encoding=encoding or each.encoding) for each in radiographs]
        return reconstruct("trans-cbct", changed, patient())

    logarithm = Encoding(logarithmic=True, sign=-1)
    for first, second in [
        (volume(lambda r: r.pixels, None), volume(lambda r: r.line_integrals() / 0.021, WATER_MM)),
        (volume(lambda r: r.pixels, Encoding()), volume(lambda r: r.pixels * 0.01, Encoding())),
        (volume(lambda r: r.line_integrals(), logarithm), volume(lambda r: r.line_integrals() * 5000 + 700, logarithm)),
    ]:
        assert np.abs(first.hu - second.hu).mean() < 3 and score(second, patient()) > 18


def test_excluded_pixels_are_not_looked_at():
    first, second = expose(gantry(PAIR), patient())
    excluded = np.zeros(first.pixels.shape, bool)
    excluded[40:70, 50:70] = True
    volumes = [
        reconstruct("xtransct", [replace(first, pixels=pixels, excluded=excluded), second], patient())
        for pixels in (first.pixels, np.where(excluded, 1, first.pixels))
    ]
    assert np.array_equal(volumes[0].hu, volumes[1].hu)
    with pytest.raises(InputError, match="exclude less"):
        reconstruct("xtransct", [replace(first, excluded=~excluded), second], patient())


def test_collimator_blades_narrow_the_field_and_are_not_taken_for_tissue():
    def collimated(pixels_wide):
        lit = np.pad(np.ones((128 - 2 * pixels_wide,) * 2, bool), pixels_wide)
        scatter = np.random.default_rng(0).poisson(150, lit.shape)
        return [replace(each, pixels=np.where(lit, each.pixels, scatter)) for each in expose(gantry(PAIR), patient())]

    volume = reconstruct("trans-cbct", collimated(8), patient())
    assert score(volume, patient()) > 18.5 and (volume.hu[:10] == -1000).all()
    with pytest.raises(InputError, match="field of at least"):
        reconstruct("trans-cbct", collimated(25), patient())


@pytest.mark.parametrize(
    ("model", "imagers", "why"),
    [
        ("xtransct", gantry(SIX), "2 views, not 6"),
        ("xtransct", gantry((0, 270)), "one side"),
        ("xtransct", gantry((45, 315)), "one side"),
        ("xtransct", gantry((50, 130)), "gap of 100"),
        ("trans-cbct", gantry((45,)), "2 to 10 views, not 1"),
        ("trans-cbct", gantry(range(0, 165, 15)), "not 11"),
        ("trans-cbct", gantry((0, 20, 40, 200)), "gap of 140"),
        ("trans-cbct", gantry(PAIR, sad=600), "not 600 mm"),
        ("trans-cbct", gantry(PAIR, shape=(128, 64)), "field of at least"),
        ("trans-cbct", gantry(PAIR, shift=80), "centred"),
        ("trans-cbct", tuple(each.resized((64, 64)) for each in read_room("oblique").imagers), "was trained for"),
        ("guided", gantry(PAIR), "needs a planning CT"),
    ],
)
def test_an_untrained_geometry_is_refused(model, imagers, why):
    with pytest.raises(InputError, match=why):
        reconstruct(model, [Radiograph(np.ones(each.shape), each) for each in imagers], patient())


def test_a_turned_couch_is_refused():
    with pytest.raises(InputError, match="axial plane"):
        reconstruct("trans-cbct", expose(gantry(PAIR), patient("HFS", 30)), patient("HFS", 30))


@pytest.mark.parametrize("blank", [np.full((128, 128), 900), np.random.default_rng(0).poisson(20, (128, 128))])
def test_a_blank_image_is_refused(blank):
    first, second = expose(gantry(PAIR), patient())
    with pytest.raises(InputError, match="no anatomy"):
        reconstruct("trans-cbct", [first, replace(second, pixels=blank)], patient())
