from dataclasses import replace

import numpy as np
import pytest
import torch

from igrt_engine.geometry import Move
from igrt_engine.imaging.views import line_integrals
from igrt_engine.registration.candidates import raced
from igrt_engine.registration.descent import Descent, Effort
from igrt_engine.registration.match import match_skeleton, search_body
from igrt_engine.registration.pose import pose_of
from igrt_engine.registration.pyramid import pyramid_of
from igrt_engine.registration.readings import misreadings
from igrt_engine.registration.search import best_guesses, best_scores, shift_scores
from igrt_engine.runtime.backend import Device
from tests.engine.scenes import ERROR, changed, exposed, prepared


def scene(exposure):
    skeleton = prepared().skeleton
    return skeleton, pyramid_of(line_integrals(exposure, skeleton.device.place), skeleton.placement, skeleton.device)


@pytest.mark.parametrize("seed", range(6))
def test_the_search_finds_the_shift_that_both_views_show_at_any_angle_between_them(seed):
    rng = np.random.default_rng(seed)
    turn, (shift, decoy) = np.linalg.qr(rng.normal(size=(3, 3)))[0], rng.uniform(-30, 30, (2, 3))
    angles = np.radians([0, rng.uniform(40, 140)])
    pixels_per_mm = np.array([[[np.cos(each), np.sin(each), 0], [0, 0, 1]] for each in angles]) @ turn / 2
    offsets = np.moveaxis(np.indices((81, 81))[::-1] - 40, 0, -1)

    def peaks(at):
        return np.exp(-((offsets - (pixels_per_mm @ at)[:, None, None]) ** 2).sum(-1) / 8)

    ncc, motion = (torch.tensor(each).float() for each in (np.maximum(peaks(shift), peaks(decoy) / 2), pixels_per_mm))
    scores = shift_scores(ncc[None], motion, 60.0)
    guesses = best_guesses(scores, torch.eye(3, 4)[None], motion, 60.0)
    first, *others = guesses.poses[0, :, :, 3].numpy()
    assert np.linalg.norm(first - shift) < 4
    assert all(np.linalg.norm(each - first) > 8 for each in others)
    assert best_scores(scores) == pytest.approx(guesses.scores[:, 0], abs=1e-6)


def test_each_misreading_scores_as_the_images_do_once_it_is_undone():
    exposure = changed(exposed()[0], 0, excluded=np.indices((256, 256)).sum(0) < 150)
    skeleton, (coarse, *_) = scene(exposure)
    undone = (each.undone(coarse.images, coarse.mask) for each in misreadings(2))
    expected = [search_body(skeleton, coarse._replace(images=images, mask=mask))[1][0] for images, mask in undone]
    torch.testing.assert_close(search_body(skeleton, coarse)[1][1:], torch.stack(expected), atol=1e-4, rtol=0)


class RunningOn(Device):
    def knows(self, flag):
        return False


def test_running_every_turn_as_a_gpu_does_changes_nothing():
    skeleton, pyramid = scene(exposed()[0])
    early, late = (
        vars(match_skeleton(each, pyramid, skeleton.placement))
        for each in (skeleton, replace(skeleton, device=RunningOn()))
    )
    assert all(early[name] == late[name] for name in early if name != "pyramid")


def test_a_race_drops_a_repeat_and_gives_up_a_guess_only_if_it_cannot_catch_up():
    skeleton, pyramid = scene(exposed()[0])

    def race(off_mm, known=None, shortfall=0.0):
        start = skeleton.device.tensor(pose_of(ERROR.then(Move(longitudinal_mm=off_mm)), skeleton.placement)[None])
        descent = Descent.of(skeleton, pyramid.middle, Effort(0.05, 0.15, gain=1.0), start)
        return raced(descent, known, lambda now: np.full_like(now.score, shortfall))

    known = race(4.0)
    assert known.settled.all() and known.score[0] > 0.9
    assert not race(4.0, shortfall=0.5).settled.any()
    assert len(race(-3.0, known).poses) == 1
    assert len(race(25.0, known).poses) == 2
