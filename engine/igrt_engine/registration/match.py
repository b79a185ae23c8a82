"""The six-axis match of the whole skeleton: an exhaustive search, then Gauss-Newton from coarse to fine."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from igrt_engine.geometry import Array, Move, Placement
from igrt_engine.projection import Block, Operators
from igrt_engine.projection.operators import widened_rays
from igrt_engine.projection.scan_ends import weights_within_scan
from igrt_engine.projection.transfers import downloaded
from igrt_engine.registration.candidates import Candidates, raced
from igrt_engine.registration.descent import Descent, Effort
from igrt_engine.registration.pose import LEVER_MM, pose_of, posed, setup_error_of
from igrt_engine.registration.pyramid import Binned, Pyramid
from igrt_engine.registration.readings import basic_readings, of_every_reading
from igrt_engine.registration.search import (
    GUESSES,
    Guesses,
    best_guesses,
    best_scores,
    levelled,
    margin_for,
    ncc_at_every_shift,
    search,
    shift_scores,
)
from igrt_engine.registration.skeleton import FADE_MM, Skeleton
from igrt_engine.registration.two_views import best_slides

SURE = 0.9  # an agreement on bone that no wrong pose or wrong reading of the images comes near
_SEARCH_MM, _SECOND_SEARCH_MM = 60.0, 36.0
_SAME_MM = 2.5
_CLOSE_RIVAL = 0.85  # the share of the best rank from which a rival is refined to the end
_COARSE, _MIDDLE, _FINE = Effort(1.0, 0.2, gain=None), Effort(0.05, 0.15, gain=1.0), Effort(0.02, 0.33, gain=1.3)
_COARSE_TURNS, _MIDDLE_TURNS, _FOLLOWING_TURNS = 4, 4, 2
_FINE_TURNS, _FINE_ROUNDS = 2, 3  # the host waits after each round
_UNTAKEN = 0.12  # the share of a settled step that counts as still to go; the radius for disagreement covers more
_WHOLE_FIELD = 0.9  # the share of the images that can be used


@dataclass(frozen=True, eq=False)
class Match:
    pyramid: Pyramid  # the images that were matched
    placement: Placement
    setup_error: Move
    shift_sd_mm: float  # from the sandwich covariance, and from the step left untaken
    turn_sd_deg: float
    agreement: tuple[float, ...]  # of each whole image with the rigid planning CT
    on_bone: float
    rival: float  # the score of a close contender at a clearly different place, as a share of the match's; or 0
    spread_mm: float  # to the farthest contender that is nearer than that
    middle_score: float  # at the middle size, at which other readings of the images are compared
    views_apart_mm: float  # how far the two views disagree along the axis that both see
    on_bone_apart: float  # the lesser of their agreements, if each may slide along that axis
    bone_alone: tuple[float, ...]  # of each image with the DRR of its still bones alone, likewise
    search_scores: tuple[float, ...]  # the best of the images as they are, and then with each misreading undone
    collimated: bool  # a search found much of the images unusable

    @property
    def tracked(self) -> bool:
        """It started from the last answer, with no search."""
        return not self.search_scores


class _Contenders(NamedTuple):
    """At the middle size."""

    candidates: Candidates
    search_scores: tuple[float, ...] = ()
    collimated: bool = False


class _Fit(NamedTuple):
    """One guess at the finest size. The rest is as in `Match`."""

    candidate: Candidates
    views_apart_mm: float
    on_bone_apart: float
    bone_alone: tuple[float, ...]


def match_skeleton(
    skeleton: Skeleton, pyramid: Pyramid, placement: Placement, start: Move | None = None, thorough: bool = False
) -> Match:
    """`start` is a set-up error that is already nearly right, as when tracking. `thorough` takes no short cut."""
    if start is None:
        first, search_scores, collimated = _search_and_approach(skeleton, pyramid, thorough)
    else:
        descent = Descent.of(skeleton, pyramid.middle, _MIDDLE, skeleton.device.tensor(pose_of(start, placement)[None]))
        figures = Candidates.figures(descent, descent.after(_FOLLOWING_TURNS))
        first, search_scores, collimated = _Contenders(Candidates(*downloaded(*figures)))
    best, second = first.leaders()
    fits, winner, rival = [_finished(skeleton, pyramid.fine, first.poses[best])], 0, 0.0
    if second is not None and first.rank[second] > _CLOSE_RIVAL * first.rank[best] > 0.2:  # too close to call yet
        fits.append(_finished(skeleton, pyramid.fine, first.poses[second]))
        both = fits[0].candidate + fits[1].candidate
        winner, loser = both.leaders()
        rival = 0.0 if loser is None else both.rank[loser] / max(both.rank[winner], 1e-6)
    fit = fits[winner].candidate
    untaken_mm = np.linalg.norm(fit.last_steps) * (_UNTAKEN if fit.settled[0] else 1)
    variance = fit.covariances[0].diagonal().astype(float).reshape(2, 3).sum(1) + untaken_mm**2
    return Match(
        pyramid,
        placement,
        setup_error_of(fit.poses[0].astype(float), placement),
        float(np.sqrt(variance[0])),
        float(np.degrees(np.sqrt(variance[1]) / LEVER_MM)),
        tuple(fit.agreement[0].tolist()),
        float(fit.on_bone[0]),
        float(rival),
        first.spread_mm(best),
        float(first.score[best]),
        *fits[winner][1:],
        search_scores,
        collimated,
    )


def warm_up_match(skeleton: Skeleton, pyramid: Pyramid, placement: Placement, thorough: bool) -> Match:
    """`thorough`, for capturing graphs, also takes every rare path with every number of guesses."""
    match = match_skeleton(skeleton, pyramid, placement, thorough=thorough)
    pose = pose_of(match.setup_error.then(Move(1, 1, 1)), placement)  # a step of nothing would prove nothing
    for guesses in range(1, GUESSES + 1) if thorough else ():
        poses = skeleton.device.tensor(np.tile(pose, (guesses, 1, 1)))
        Descent.of(skeleton, pyramid.coarse, _COARSE, poses).after(1)
        descent = Descent.of(skeleton, pyramid.middle, _MIDDLE, poses)
        Candidates.figures(descent, descent.after(1))
    return match


def search_body(skeleton: Skeleton, coarse: Binned) -> tuple[Guesses, Tensor]:
    """About the planned set-up. And the best score of each reading of the images, as in `Match`."""
    body, device = skeleton.level_for(coarse.pixel_mm).body, skeleton.device
    where = coarse.ray_matrices, coarse.pixels_per_mm, margin_for(coarse.pixel_mm, _SEARCH_MM, coarse.size)
    return device.run(_searched_body, device.operators, body, skeleton.ends, *where, coarse.images, coarse.mask)


def approach(skeleton: Skeleton, coarse: Binned, middle: Binned, guesses: Tensor) -> Descent:
    """Refines them at the coarse size, and sets out at the middle one."""
    rough = Descent.of(skeleton, coarse, _COARSE, guesses).after(_COARSE_TURNS).step.pose
    return Descent.of(skeleton, middle, _MIDDLE, rough)


def _search_and_approach(skeleton: Skeleton, pyramid: Pyramid, thorough: bool) -> _Contenders:
    """A GPU cannot tell without a wait whether the fit is sure, so there the bones are searched for in any case."""
    (coarse, middle, _), device = pyramid, skeleton.device
    guesses, reading_scores = search_body(skeleton, coarse)
    descent = approach(skeleton, coarse, middle, guesses.poses[0, :1])
    poses, *_, views, on_bone, _ = figures = Candidates.figures(descent, descent.after(_MIDDLE_TURNS))
    sure, usable = device.run(_sure_and_usable, guesses.scores, views, on_bone, middle.mask)
    near = guesses if device.knows(sure) and not thorough else _search_bones(skeleton, middle, poses)
    is_sure, share, scores, found, found_scores, *fields = downloaded(sure, usable, reading_scores, *near, *figures)
    first = _Contenders(Candidates(*fields), tuple(scores.tolist()), bool(share < _WHOLE_FIELD))
    if is_sure and not thorough:
        return first
    rivals = _reconsidered(skeleton, pyramid, first, found[0], found_scores[0], guesses.poses[0, 1:], thorough)
    return first._replace(candidates=rivals)


def _sure_and_usable(search_scores: Tensor, views: Tensor, on_bone: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    alone = search_scores[0, 1] <= 0.97 * search_scores[0, 0]
    return (alone & (on_bone[0] >= SURE) & (views.amin() >= SURE - 0.1)).float(), mask.mean()


def _reconsidered(
    skeleton: Skeleton,
    pyramid: Pyramid,
    first: _Contenders,
    near: Array,
    near_scores: Array,
    others: Tensor,
    thorough: bool,
) -> Candidates:
    """The soft tissue has changed and may have misled the search, so try what a search on the bones alone finds.

    That also finds the next vertebra up or down, which the answer then has to beat.
    """
    (coarse, middle, fine), device, known = pyramid, skeleton.device, first.candidates

    def shortfall(now: Candidates) -> Array:
        return _CLOSE_RIVAL * max(known.rank.max(), now.rank.max()) - now.rank

    def with_rivals(found: Array, scores: Array) -> Candidates:
        new = np.linalg.norm(found[:, :, 3] - first.candidates.poses[:, :, 3], axis=1) > _SAME_MM
        worth = found if thorough else found[new & (scores > 0.7 * scores[0])]
        if not len(worth):
            return known
        return raced(Descent.of(skeleton, middle, _MIDDLE, device.tensor(worth)), known, shortfall)

    known = with_rivals(near, near_scores)
    if thorough or first.collimated or known.on_bone.max() < 0.7:  # the turn that the body gave may be wrong as well
        # A small field holds too few landmarks for the coarser images.
        for level in (middle, fine) if thorough else (fine if first.collimated else middle,):
            found, scores = downloaded(*_search_bones(skeleton, level, device.tensor(np.eye(3, 4)[None])))
            known = with_rivals(found[0], scores[0])
        known = raced(approach(skeleton, coarse, middle, others), known, shortfall)
    return known


def _finished(skeleton: Skeleton, fine: Binned, pose: Array) -> _Fit:
    descent = Descent.of(skeleton, fine, _FINE, skeleton.device.tensor(pose[None]))
    for _ in range(_FINE_ROUNDS):
        turn = descent.after(_FINE_TURNS)
        figures = Candidates.figures(descent, turn)
        given = descent.xrays, turn.rendered, fine.mask, descent.weights, fine.pixels_per_mm
        slides = skeleton.device.run(best_slides, *given) if len(fine.names) == 2 else ()
        fetched = downloaded(*figures, *slides)
        if (fit := Candidates(*fetched[: len(figures)])).settled[0]:
            break
        descent = replace(descent, start=turn.onward)
    if not slides:
        return _Fit(fit, 0.0, float(fit.on_bone[0]), tuple(fit.bone_alone[0].tolist()))
    slides_mm, agreements, alone = fetched[len(figures) :]
    return _Fit(fit, abs(float(slides_mm[1] - slides_mm[0])), float(agreements.min()), tuple(alone.tolist()))


def _search_bones(skeleton: Skeleton, level: Binned, pose: Tensor) -> Guesses:
    bones, device = skeleton.level_for(level.pixel_mm).bones, skeleton.device
    where = pose, level.ray_matrices, level.pixels_per_mm, margin_for(level.pixel_mm, _SECOND_SEARCH_MM, level.size)
    return device.run(_searched_bones, device.operators, bones, skeleton.ends, *where, level.images, level.mask)


def _searched_bones(
    operators: Operators,
    bones: Block,
    ends: Block,
    pose: Tensor,
    rays: Tensor,
    pixels_per_mm: Tensor,
    margin: int,
    images: Tensor,
    mask: Tensor,
) -> Guesses:
    weights = _wide_weights(operators, ends, posed(pose, rays), mask.shape[-1], margin)
    return search(operators, bones, pose, rays, pixels_per_mm, _SECOND_SEARCH_MM, weights, images[None], mask[None])


def _searched_body(
    operators: Operators,
    body: Block,
    ends: Block,
    rays: Tensor,
    pixels_per_mm: Tensor,
    margin: int,
    images: Tensor,
    mask: Tensor,
) -> tuple[Guesses, Tensor]:
    weights, planned = _wide_weights(operators, ends, rays, mask.shape[-1], margin), torch.eye(3, 4, device=mask.device)
    ncc = ncc_at_every_shift(operators, body, rays, weights, *map(basic_readings, levelled(images, mask)))
    scores = shift_scores(of_every_reading(ncc), pixels_per_mm, _SEARCH_MM)
    return best_guesses(scores[:1], planned[None], pixels_per_mm, _SEARCH_MM), best_scores(scores)


def _wide_weights(operators: Operators, ends: Block, rays: Tensor, size: int, margin: int) -> Tensor:
    return weights_within_scan(operators, ends, widened_rays(rays, margin), size + 2 * margin, FADE_MM)
