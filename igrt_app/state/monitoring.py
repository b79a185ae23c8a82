"""Monitoring, and its simulated beam hold. The beam is held unless recent frames vouch for every axis."""

import math
import statistics
from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import islice

import numpy as np

from igrt_engine.calibration.tolerances import ToleranceTable
from igrt_engine.domain import Basis, Cause, Guidance, Refusal, Target
from igrt_engine.domain.region import Place
from igrt_engine.domain.result import LARGEST_RADIUS_MM
from igrt_engine.domain.tracking import Event, Fix
from igrt_engine.geometry import Array, Move
from igrt_engine.review.residuals import largest_shift_mm

LATE_S = 1.0  # the age at which a frame no longer says where a breathing target is, whatever the table allows
_VELOCITY_S = 0.3  # over which a target's velocity is fitted
_FARTHEST_AHEAD_S = 0.5  # beyond which a straight line no longer predicts a breath
_RECENT_FRAMES = 15  # over which the latency and the rate are taken
_KEPT_SAMPLES = 1000
_SAME_FRAME_S = 1e-4


class HoldCause(Enum):
    NO_FRAME_YET = auto()
    LATE = auto()
    REFUSED = auto()
    TARGET_MOVED = auto()
    TARGET_LEAVING = auto()
    BONES_MOVED = auto()
    TURNED = auto()
    UNCERTAIN = auto()
    DEPTH_UNMEASURED = auto()
    IRREGULAR = auto()
    RESTARTING = auto()
    TARGET_LOST = auto()
    ANATOMY_CHANGED = auto()
    STOPPED = auto()


@dataclass(frozen=True)
class BeamHold:
    cause: HoldCause
    text: str  # for the therapist


_NO_FRAME_YET = BeamHold(HoldCause.NO_FRAME_YET, "Waiting for the first frame.")
_STOPPED = BeamHold(HoldCause.STOPPED, "Monitoring has stopped.")


@dataclass(frozen=True)
class Sample:
    at_s: float
    bone_mm: float | None  # the most at the isocentre or at any target; None for a refused frame
    target_mm: float | None  # of the watched target that is farthest off
    # Of that target or, where none is watched, of the bones at the isocentre: along LPS, from where it should be.
    offset_mm: Place | None = None
    radii95_mm: Place | None = None


@dataclass
class MotionMonitor:
    tolerance: ToleranceTable
    baseline: Move = field(default_factory=Move)  # the correction that was left unmade on purpose
    accepted: Guidance | None = None  # the result on which the position was accepted
    running: bool = True
    hold: BeamHold | None = _NO_FRAME_YET
    holds: int = 0  # how often the beam was held after it had been permitted
    frames: int = 0
    latest: Fix | None = None
    samples: deque[Sample] = field(default_factory=lambda: deque(maxlen=_KEPT_SAMPLES))
    changes: deque[tuple[float, bool]] = field(default_factory=lambda: deque(maxlen=600))  # when, and whether held
    _fixes: deque[Fix] = field(default_factory=lambda: deque(maxlen=_RECENT_FRAMES))
    _latencies_s: deque[float] = field(default_factory=lambda: deque(maxlen=_RECENT_FRAMES))
    _measured_s: float = -math.inf  # when the axis that has gone longest unseen was last measured
    _moved_s: float = -math.inf  # by the frames' clock: the last slide or cough, or what should hold still out of place
    _now_s: float | None = None
    _watched_s: float = 0.0
    _permitted_s: float = 0.0

    @property
    def current(self) -> bool:
        """Whether the newest sample still says where the patient is."""
        return self.running and not (self.hold and self.hold.cause is HoldCause.LATE)

    @property
    def unwatched(self) -> list[str]:
        """The names of the targets whose own motion would go unnoticed."""
        return [target.name for target in self._targets if target.basis is Basis.INFERRED]

    @property
    def gating(self) -> bool:
        """Whether a watched target breathes."""
        return any(target.breathes for target in _watched(self._targets))

    @property
    def oldest_s(self) -> float:
        """The age up to which a frame vouches for the patient."""
        return min(self.tolerance.image_age_s, LATE_S if self.gating else math.inf)

    @property
    def duty_cycle(self) -> float:
        """The share of the time since the first frame for which the beam was permitted."""
        return self._permitted_s / self._watched_s if self._watched_s else 0.0

    @property
    def latency_s(self) -> float:
        """From a frame's arrival to its verdict, lately."""
        return statistics.median(self._latencies_s or [0.0])

    @property
    def interval_s(self) -> float:
        """Between frames, lately."""
        times_s = [sample.at_s for sample in islice(reversed(self.samples), _RECENT_FRAMES)]
        return (times_s[0] - times_s[-1]) / (len(times_s) - 1) if len(times_s) > 1 else 0.0

    def add(self, answer: Fix | Refusal, exposed_s: float, now_s: float) -> None:
        self.tick(now_s)
        self._now_s, self.frames = now_s, self.frames + 1
        self._latencies_s.append(now_s - exposed_s)
        hold: BeamHold | None
        if isinstance(answer, Refusal):
            self.latest, lost = None, answer.cause is Cause.LOST
            self.samples.append(Sample(exposed_s, None, None))
            hold = BeamHold(HoldCause.TARGET_LOST if lost else HoldCause.REFUSED, f"Frame refused. {answer.reason}")
        else:
            bones = answer.couch.then(self.baseline.inverse())
            self.latest, self._measured_s = answer, exposed_s - answer.depth_age_s
            self.samples.append(sample := _sample(answer, bones, exposed_s))
            self._fixes.append(answer)
            off_mm = max(sample.bone_mm or 0.0, 0.0 if self.gating else sample.target_mm or 0.0)
            if {Event.SLIDE, Event.IRREGULAR} & set(answer.events) or not off_mm <= self.tolerance.hold_mm:
                self._moved_s = answer.time_s
            hold = self._hold_if_out_of_place(sample, bones) or self._hold_if_unsure(answer)
            hold = hold or self._hold_if_unmeasured(now_s) or self._hold_if_leaving(answer, now_s - exposed_s)
        self._set_hold(self._hold_if_late(now_s) or hold, now_s)

    def tick(self, now_s: float) -> None:
        if self.running and self._now_s is not None:
            seconds, self._now_s = now_s - self._now_s, now_s
            self._watched_s, self._permitted_s = (
                self._watched_s + seconds,
                self._permitted_s + seconds * (not self.hold),
            )
        if hold := self._hold_if_late(now_s) or (None if self.hold else self._hold_if_unmeasured(now_s)):
            self._set_hold(hold, now_s)

    def stop(self, now_s: float) -> None:
        self.running = False
        self._set_hold(_STOPPED, now_s)

    @property
    def _targets(self) -> tuple[Target, ...]:
        return self._fixes[-1].targets if self._fixes else self.accepted.targets if self.accepted else ()

    def _hold_if_late(self, now_s: float) -> BeamHold | None:
        if self.running and self.samples and now_s - self.samples[-1].at_s > self.oldest_s:
            return BeamHold(HoldCause.LATE, f"Frames are late: the last one is more than {self.oldest_s:g} s old.")
        return None

    def _hold_if_out_of_place(self, sample: Sample, bones: Move) -> BeamHold | None:
        limit_mm = self.tolerance.hold_mm
        for cause, subject, distance_mm in (
            (HoldCause.TARGET_MOVED, "The target is", sample.target_mm),
            (HoldCause.BONES_MOVED, "The bones are", sample.bone_mm),
        ):
            if distance_mm is not None and not distance_mm <= limit_mm:
                return BeamHold(cause, f"{subject} {distance_mm:.1f} mm out of place; the limit is {limit_mm:g} mm.")
        if any(axis.endswith("_deg") for axis in self.tolerance.exceeded(bones)):
            return BeamHold(HoldCause.TURNED, "The patient has turned by more than the tolerance.")
        return None

    def _hold_if_unsure(self, fix: Fix) -> BeamHold | None:
        if self.accepted and {one.name for one in _watched(self.accepted.targets)} - {one.name for one in fix.tracked}:
            return BeamHold(HoldCause.TARGET_LOST, "The target was found at set-up, and is not found in this frame.")
        radii_mm = [*(("The target's", one.radius95_mm) for one in fix.tracked), ("The bones'", fix.couch_radius95_mm)]
        for whose, radius_mm in radii_mm:
            if not radius_mm <= LARGEST_RADIUS_MM:
                return BeamHold(HoldCause.UNCERTAIN, f"{whose} place is known only within {radius_mm:.1f} mm.")
        if fix.changes and not (self.accepted and self.accepted.changes):
            return BeamHold(HoldCause.ANATOMY_CHANGED, fix.changes[0].in_words)
        if Event.SLIDE in fix.events:
            return BeamHold(HoldCause.IRREGULAR, "The patient has just moved.")
        if Event.IRREGULAR in fix.events:
            return BeamHold(HoldCause.IRREGULAR, "The target has left its usual path, as in a cough.")
        if Event.RESTARTING in fix.events:
            return BeamHold(HoldCause.RESTARTING, "Tracking is starting afresh from a whole result.")
        return None

    def _hold_if_unmeasured(self, now_s: float) -> BeamHold | None:
        """One imager sees two axes. The third must have been seen lately, and since the patient last moved."""
        fix = self.latest
        if fix and fix.depth_age_s and fix.time_s - fix.depth_age_s < self._moved_s + _SAME_FRAME_S:
            why = "since the patient moved"
        elif now_s - self._measured_s > self.tolerance.image_age_s:
            why = f"within the last {self.tolerance.image_age_s:g} s"
        else:
            return None
        return BeamHold(
            HoldCause.DEPTH_UNMEASURED, f"One imager cannot see depth, and the other has not seen it {why}."
        )

    def _hold_if_leaving(self, fix: Fix, latency_s: float) -> BeamHold | None:
        """This verdict stands until the next one, so the gate is decided on where the target will be by then."""
        if self.gating and latency_s > LATE_S / 2:
            return BeamHold(HoldCause.LATE, f"This frame took {latency_s:.1f} s, too long to predict the breath.")
        ahead_s = min(max(latency_s, self.latency_s) + self.interval_s, _FARTHEST_AHEAD_S)
        for number, target in enumerate(fix.targets):
            if target.breathes and target in fix.tracked:
                predicted = np.add(target.today_mm, self._velocity_mm_per_s(number) * ahead_s)
                if math.dist(predicted, target.planned_mm) > self.tolerance.hold_mm:
                    return BeamHold(HoldCause.TARGET_LEAVING, "The target is about to leave the window.")
        return None

    def _velocity_mm_per_s(self, target_number: int) -> Array:
        """Of a straight line through the last few frames."""
        now_s = self._fixes[-1].time_s
        recent = [fix for fix in self._fixes if now_s - fix.time_s <= _VELOCITY_S]
        recent = recent if len(recent) > 1 else [fix for fix in self._fixes if now_s - fix.time_s <= LATE_S][-2:]
        times_s = np.array([fix.time_s for fix in recent], float)
        times_s -= times_s.mean()
        return times_s @ [fix.targets[target_number].today_mm for fix in recent] / (times_s @ times_s or math.inf)

    def _set_hold(self, hold: BeamHold | None, now_s: float) -> None:
        if bool(hold) != bool(self.hold) or not self.changes:
            self.changes.append((now_s, bool(hold)))
            self.holds += bool(hold) and not self.hold and self.running
        self.hold = hold if self.running else _STOPPED


def _sample(fix: Fix, bones: Move, exposed_s: float) -> Sample:
    placement, isocentre = fix.placement, fix.placement.isocentre_lps_mm
    bone_mm = largest_shift_mm(bones, placement, [isocentre, *(target.planned_mm for target in fix.targets)])
    watched = [
        (np.subtract(target.today_mm, target.planned_mm), radii_mm)
        for target, radii_mm in zip(fix.targets, fix.axis_radii95_mm)
        if target in fix.tracked
    ]
    of_bones = placement.displacement(bones.inverse())(isocentre) - isocentre, fix.couch_axis_radii95_mm
    offset_mm, radii_mm = max(watched, key=lambda each: math.hypot(*each[0]), default=of_bones)
    x, y, z = offset_mm.tolist()
    return Sample(exposed_s, bone_mm, math.hypot(x, y, z) if watched else None, (x, y, z), radii_mm)


def _watched(targets: tuple[Target, ...]) -> list[Target]:
    """An inferred target only follows what lies around it, so its place vouches for nothing."""
    return [target for target in targets if target.basis is not Basis.INFERRED]
