"""Guesses at the pose after refinement, and a race that gives up those which cannot matter."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from igrt_engine.geometry import Array
from igrt_engine.projection.transfers import downloaded
from igrt_engine.registration.descent import Descent, Turn
from igrt_engine.registration.gauss_newton import Iterate, agreement
from igrt_engine.registration.pose import LEVER_MM

_BONES_SAY, _NEARLY_AS_WELL = 0.7, 0.92
_SAME_MM, _DISTINCT_MM = 2.0, 8.0
# What a guess may yet gain in score after each turn, for each millimetre of its last step within these bounds.
_GAIN_PER_MM, _STEP_MM = (0.06, 0.05, 0.04, 0.03, 0.0), (1.0, 3.0)


@dataclass(frozen=True, eq=False)
class Candidates:
    poses: Array  # [guess, 3, 4]
    covariances: Array
    last_steps: Array  # [guess, 6]
    settled: Array  # [guess]
    agreement: Array  # [guess, view]
    on_bone: Array  # [guess]
    bone_alone: Array  # [guess, view]

    @staticmethod
    def figures(descent: Descent, turn: Turn) -> tuple[Tensor, ...]:
        """The fields, still on the device."""
        found = descent.skeleton.device.run(agreement, descent.xrays, descent.weights, turn.rendered)
        return turn.step.pose, turn.step.covariance, turn.step.taken, turn.settled, *found

    def __add__(self, other: "Candidates") -> "Candidates":
        return Candidates(*map(np.concatenate, zip(vars(self).values(), vars(other).values())))

    def __getitem__(self, chosen: Array) -> "Candidates":
        return Candidates(*(each[chosen] for each in vars(self).values()))

    @property
    def score(self) -> Array:
        return 0.75 * self.on_bone + 0.25 * self.agreement.mean(1)

    @property
    def rank(self) -> Array:
        """A deep breath can move the soft tissue by just one vertebra, so between rivals the bones say more."""
        return (1 - _BONES_SAY) * self.score + _BONES_SAY * self.bone_alone.mean(1)

    def spread_mm(self, best: int) -> float:
        """How far from that guess another ended that fits nearly as well, but is too near to be called a rival."""
        apart_mm = np.linalg.norm(self.poses[:, :, 3] - self.poses[best, :, 3], axis=1)
        return float(
            apart_mm[(self.rank >= _NEARLY_AS_WELL * self.rank[best]) & (apart_mm <= _DISTINCT_MM)].max(initial=0)
        )

    def stand_for(self, others: "Candidates") -> Array:
        """[other]: whether one of these has settled at nearly its pose, and fits as well."""
        apart = (others.poses[:, None] - self.poses) * [*[LEVER_MM / 2**0.5] * 3, 1]
        same = (np.linalg.norm(apart, axis=(2, 3)) < _SAME_MM) & (self.rank > others.rank[:, None] - 0.01)
        return (same & (self.settled > 0)).any(1)

    def leaders(self) -> tuple[int, int | None]:
        """The best guess, and the best of those that ended somewhere clearly different."""
        order, places = np.argsort(-self.rank).tolist(), self.poses[:, :, 3]
        apart = (k for k in order if np.linalg.norm(places[k] - places[order[0]]) > _DISTINCT_MM)
        return order[0], next(apart, None)


def raced(descent: Descent, known: Candidates | None, shortfall: Callable[[Candidates], Array]) -> Candidates:
    """Those that are `known`, and each guess where it ended. One that has run into a known one is left out.

    `shortfall` is how much better each would have to fit to matter. It is given up once that is out of its reach.
    """
    for number, gain_per_mm in enumerate(_GAIN_PER_MM):
        turn = descent.after(1)
        now = Candidates(*downloaded(*Candidates.figures(descent, turn)))
        within_reach = gain_per_mm * np.linalg.norm(now.last_steps, axis=1).clip(*_STEP_MM) > shortfall(now)
        new = ~known.stand_for(now) if known else np.ones_like(within_reach)
        going = new & within_reach & (now.settled == 0) & (number + 1 < len(_GAIN_PER_MM))
        known = known + now[new & ~going] if known else now[~going]
        if not going.any():
            break
        kept = descent.skeleton.device.tensor(np.flatnonzero(going)).long()
        descent = replace(descent, weights=descent.weights[kept], start=Iterate(*(each[kept] for each in turn.onward)))
    assert known
    return known
