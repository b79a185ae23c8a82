"""Telling a cough from a breath, by what this patient's breaths have been like so far.

There are four signs: the target leaves its path, moves lengthwise too fast, changes that speed too abruptly, or rises
above the end of any breath out.

A lone view shows none of a cough's part along its beam, so any sign puts the depth in doubt, and the doubt fades only
after the last sign. A sign too weak for an alarm gives a smaller doubt.
"""

import math
from collections import deque
from collections.abc import Set
from dataclasses import dataclass

import numpy as np

from igrt_engine.tracking.criteria import TrackingCriteria

_SPAN_S = 0.2  # over which a speed is taken, besides the step from the last frame; a cough rises in about that time
_MEMORY_S = 120.0  # of the largest usual value
_REMEMBERED_FRAMES = 32


@dataclass(frozen=True)
class Doubt:
    coughing: bool
    sd_mm: float  # of the target about its path
    begins: bool = False
    has_moved: bool = False  # it has stayed off its path for longer than a cough lasts


@dataclass
class _Sign:
    limits: tuple[float, float]  # the range of the value from which it raises an alarm
    largest: float = 0.0  # of the usual values
    fired: bool = False  # in this cough

    def limit(self, criteria: TrackingCriteria, knows_the_breath: bool) -> float:
        least, most = self.limits
        return min(max(criteria.more_than_usual * self.largest, least), most) if knows_the_breath else most


class CoughWatch:
    def __init__(self, criteria: TrackingCriteria) -> None:
        self._criteria = criteria
        limits = criteria.off_path_mm, criteria.speed_mm_per_s, criteria.jolt_mm_per_s2, criteria.overshoot_mm
        self._signs = [_Sign(each) for each in limits]
        self._heights: deque[tuple[float, float, Set[str]]] = deque(maxlen=_REMEMBERED_FRAMES)  # when, z, by whom
        self._waiting: deque[tuple[float, float, list[float]]] = deque()  # frames that may yet begin a cough
        self._learned_s, self._sd_mm, self._coughing = 0.0, 0.0, False
        self._begun_s = self._alarm_s = self._highest_mm = -math.inf

    def add(self, time_s: float, imagers: Set[str], z_mm: float, off_path_mm: float) -> Doubt:
        criteria, seconds = self._criteria, time_s - self._heights[-1][0] if self._heights else 0.0
        self._heights.append((time_s, z_mm, imagers))
        # Two imagers differ a little in the height that they see, so alternating views are each set against their own.
        own = [(at_s, height_mm) for at_s, height_mm, by in self._heights if by & imagers]
        knows = self._learned_s > criteria.usual_after_s and math.isfinite(self._highest_mm)
        # Sparse frames may all have missed the end of a breath.
        overshoot_mm = z_mm - self._highest_mm if knows and seconds < criteria.calm_after_s else 0.0
        values = [off_path_mm, *_speed_and_jolt(own, criteria.jitter_mm), overshoot_mm]
        shares = [value / sign.limit(criteria, knows) for value, sign in zip(values, self._signs)]

        if begins := max(shares) > 1 and not self._coughing:
            self._begun_s = time_s
        if max(shares) > 1:
            self._alarm_s = time_s
        self._coughing = time_s - self._alarm_s < criteria.calm_after_s
        lasting = max(time_s - self._begun_s, seconds) > criteria.longest_cough_s
        if self._coughing and not lasting:
            self._waiting.clear()
        else:
            self._learn(time_s, seconds, z_mm, values)
        if not self._coughing:
            self._ease_limits()
        for sign, share in zip(self._signs, shares):
            sign.fired |= share > 1 and knows

        # From nothing at the largest usual value, to `weak_sign_sd_mm` at an alarm.
        weak = (criteria.more_than_usual * max(shares) - 1) / (criteria.more_than_usual - 1)
        faded_mm = self._sd_mm * math.exp(-seconds / criteria.doubt_fades_s)
        self._sd_mm = criteria.cough_sd_mm if self._coughing else max(faded_mm, weak * criteria.weak_sign_sd_mm)
        return Doubt(self._coughing, self._sd_mm, begins, has_moved=shares[0] > 1 and lasting)

    def _learn(self, time_s: float, seconds: float, z_mm: float, values: list[float]) -> None:
        """A value counts as usual once no alarm has followed it, or a slow cough would raise its own limit."""
        self._waiting.append((time_s, z_mm, values))
        self._learned_s += seconds
        for sign in self._signs:
            sign.largest *= math.exp(-seconds / _MEMORY_S)
        while time_s - self._waiting[0][0] > self._criteria.calm_after_s:
            _, height_mm, usual = self._waiting.popleft()
            self._highest_mm = max(self._highest_mm, height_mm)
            for sign, value in zip(self._signs, usual):
                sign.largest = max(sign.largest, value)

    def _ease_limits(self) -> None:
        """Each alarm raises the limits that it broke, or a breath that has grown for good would always be a cough."""
        criteria = self._criteria
        for sign in (each for each in self._signs if each.fired):
            sign.largest = max(sign.largest, criteria.eased_by * sign.limit(criteria, True) / criteria.more_than_usual)
            sign.fired = False


def _speed_and_jolt(heights: list[tuple[float, float]], noise_mm: float) -> tuple[float, float]:
    """At the last of these times and heights, less what noise may add; over single frames or `_SPAN_S`, the larger."""
    (times_s, heights_mm), speed, jolt = np.transpose(heights), 0.0, 0.0
    for stride in {1, max(1, int((times_s[-1] - times_s < 1.1 * _SPAN_S).sum()) - 1)}:
        spans_s, steps_mm = (-np.diff(each[::-stride][:3]) for each in (times_s, heights_mm))
        if len(spans_s) > 0:
            speed = max(speed, (abs(steps_mm[0]) - noise_mm) / spans_s[0])
        if len(spans_s) > 1:
            change = abs(np.diff(steps_mm / spans_s)[0]) - noise_mm * (1 / spans_s).sum()
            jolt = max(jolt, change / spans_s.mean())
    return speed, jolt
