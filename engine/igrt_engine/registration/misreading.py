"""Whether the images would fit the planning CT better swapped, mirrored or inverted."""

import numpy as np

from igrt_engine.geometry import Array
from igrt_engine.projection.transfers import downloaded
from igrt_engine.registration.candidates import Candidates, raced
from igrt_engine.registration.match import Match, approach, search_body
from igrt_engine.registration.pyramid import Binned
from igrt_engine.registration.readings import Misreading, misreadings
from igrt_engine.registration.skeleton import Skeleton

_MOST_TRIED = 3


def best_misreading(
    skeleton: Skeleton, match: Match, least_share: float, least_score: float
) -> tuple[Misreading | None, float]:
    """The other reading that fits best, if its score, which compares with `match.middle_score`, is over `least_score`.

    Only those are refined whose search scores at least `least_share` of that of the images as they are.
    """
    as_given, *others = match.search_scores
    best, best_score = None, least_score

    def shortfall(now: Candidates) -> Array:
        return best_score - now.score

    for number in np.argsort(others)[::-1][:_MOST_TRIED].tolist():
        if others[number] > least_share * as_given:
            misreading = misreadings(len(match.agreement))[number]
            coarse, middle = (_reread(level, misreading) for level in match.pyramid[:2])
            poses, scores = downloaded(*search_body(skeleton, coarse)[0])
            guesses = skeleton.device.tensor(poses[0, : 2 if scores[0, 1] > least_share * as_given else 1])
            tried = raced(approach(skeleton, coarse, middle, guesses), None, shortfall)
            if (score := float(tried.score.max())) > best_score:
                best, best_score = misreading, score
    return best, best_score


def _reread(level: Binned, misreading: Misreading) -> Binned:
    images, mask = misreading.undone(level.images, level.mask)
    return level._replace(images=images, mask=mask)
