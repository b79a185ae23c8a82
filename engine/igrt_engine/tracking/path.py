"""The path along which a target moves today, from which a lone view's depth is taken.

A breath moves a target mostly lengthwise. Its two other coordinates are modelled as

    (x, y) = offset + slope * z(t) + loop * (z(t - 0.3 s) - z(t)) + scatter,

where the third term is the hysteresis between breathing in and out. A Kalman filter learns the six coefficients from
whatever each frame shows, so pairs, alternating views and lone views all teach it. The offset drifts, which makes the
radius grow for as long as one axis goes unseen.
"""

import math
from collections import deque
from collections.abc import Iterator, Set
from dataclasses import dataclass

import numpy as np

from igrt_engine.geometry import Array
from igrt_engine.tracking.coughs import CoughWatch
from igrt_engine.tracking.criteria import TrackingCriteria
from igrt_engine.tracking.kalman import Gaussian
from igrt_engine.tracking.slides import Slide

_LAG_S = 0.3
_SLOPE_SD, _LOOP_SD = 0.4, 0.4  # before any frame, for each millimetre lengthwise
_SHAPE_DRIFT = 0.01  # of both, in one second
_LENGTHWISE_SD_MM = 30.0  # so that each frame alone decides z
_SCATTER_MEMORY = 0.1  # the share that one frame has in the running scatter
_SETTLED = 1.5  # the variance of a miss where the path is well known, as a multiple of the scatter
_REMEMBERED_FRAMES = 64


@dataclass(frozen=True, eq=False)
class OnPath:
    place: Gaussian  # in LPS millimetres, as the patient lies
    irregular: bool


class Path:
    def __init__(self, start_lps_mm: Array, start_sd_mm: float, criteria: TrackingCriteria) -> None:
        self._criteria, self._origin_mm = criteria, start_lps_mm
        spread = np.repeat([start_sd_mm, _SLOPE_SD, _LOOP_SD], 2)
        self._coefficients = Gaussian(np.zeros(6), np.diag(spread**2))
        self._scatter_mm2, self._last_mm = criteria.path_sd_mm**2, np.zeros(3)
        self._coughs = CoughWatch(criteria)
        self._past: deque[tuple[float, Array]] = deque(maxlen=_REMEMBERED_FRAMES)  # places about the origin

    @property
    def places_to_search_lps_mm(self) -> Iterator[Array]:
        """Where it last was, and then where it usually is."""
        yield self._origin_mm + self._last_mm
        if self._past:
            yield self._origin_mm + np.mean([place for _, place in self._past], 0)

    def look_at(self, place_lps_mm: Array) -> None:
        """The next search starts there."""
        self._last_mm = place_lps_mm - self._origin_mm

    def slide(self, slide: Slide) -> None:
        """The whole path goes with the patient."""
        self._origin_mm = self._origin_mm + slide.shift_mm
        self._coefficients = self._coefficients.widened(np.pad(slide.unseen_mm2[:2, :2], (0, 4)))

    def add(self, time_s: float, seen: Gaussian, imagers: Set[str]) -> OnPath:
        criteria, seen = self._criteria, Gaussian(seen.mean - self._origin_mm, seen.covariance)
        seconds = time_s - self._past[-1][0] if self._past else 0.0
        drift = np.repeat([criteria.drift_sd_mm, _SHAPE_DRIFT, _SHAPE_DRIFT], 2) ** 2
        self._coefficients = self._coefficients.widened(np.diag(drift * seconds))

        # An oblique view shows z only together with the path, so z is settled first.
        z_mm = self._expected(time_s, seen.mean[2], self._scatter_mm2).given(seen).mean[2]
        expected = self._expected(time_s, z_mm, self._scatter_mm2)
        off_mm, surprise = math.dist(expected.given(seen).mean[:2], expected.mean[:2]), expected.surprise(seen)
        # A miss along an axis that has long gone unseen is no surprise, and counts for less.
        doubt = self._coughs.add(time_s, imagers, z_mm, min(off_mm, surprise * math.sqrt(_SETTLED * self._scatter_mm2)))
        displaced_mm = doubt.begins * criteria.after_cough_sd_mm + doubt.has_moved * criteria.unseen_slide * off_mm
        self._coefficients = self._coefficients.widened(np.diag([displaced_mm**2] * 2 + [0] * 4))

        # How far it is off the path where that shows, beyond the path's own doubt, it may be off where it does not.
        unexplained_mm2 = off_mm**2 * max(0.0, 1 - 2 / max(surprise**2, 1e-9)) / 2
        scatter_mm2 = max(self._scatter_mm2, unexplained_mm2)
        joint = taught = self._expected(time_s, z_mm, scatter_mm2).given(seen)
        if doubt.sd_mm**2 > scatter_mm2:
            joint = self._expected(time_s, z_mm, doubt.sd_mm**2).given(seen)
        if doubt.has_moved or not doubt.coughing:  # a cough teaches nothing of the breath
            self._coefficients = Gaussian(taught.mean[3:], taught.covariance[3:, 3:])
            self._scatter_mm2 += _SCATTER_MEMORY * (max(criteria.path_sd_mm**2, unexplained_mm2) - self._scatter_mm2)
        self._last_mm = joint.mean[:3]
        self._past.append((time_s, self._last_mm))
        return OnPath(Gaussian(self._origin_mm + joint.mean[:3], joint.covariance[:3, :3]), doubt.coughing)

    def _expected(self, time_s: float, z_mm: float, scatter_mm2: float) -> Gaussian:
        """The place and the coefficients together, before the frame is looked at, linearised about this z."""
        times_s, heights_mm = zip(*((at_s, place[2]) for at_s, place in self._past), (time_s, z_mm))
        carry, coefficients = np.eye(9, 6, -3), self._coefficients
        carry[0, ::2] = carry[1, 1::2] = 1, z_mm, np.interp(time_s - _LAG_S, times_s, heights_mm) - z_mm
        mean, covariance = carry @ coefficients.mean, carry @ coefficients.covariance @ carry.T
        mean[2], along = z_mm, np.append(coefficients.mean[2:4], 1)
        covariance[:3, :3] += _LENGTHWISE_SD_MM**2 * np.outer(along, along) + np.diag([scatter_mm2, scatter_mm2, 0])
        return Gaussian(mean, covariance)
