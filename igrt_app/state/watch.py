"""Monitoring, and its simulated beam hold. The beam is held unless a recent frame shows that all is well."""

import math
from collections import deque
from dataclasses import dataclass, field

from igrt_engine.calibration.tolerances import ToleranceTable
from igrt_engine.domain import Guidance, Refusal
from igrt_engine.domain.result import LARGEST_RADIUS_MM
from igrt_engine.geometry import Move

LATE_S = 3.0  # the age of the newest analysed X-rays at which they no longer vouch for the patient
_LATE = "Frames are late:"
_STOPPED = "Monitoring has stopped."


@dataclass(frozen=True)
class Sample:
    at_s: float
    bone_mm: float | None  # None for a refused frame
    target_mm: float | None


@dataclass
class Watch:
    tolerance: ToleranceTable
    baseline: Move = field(default_factory=Move)  # the correction that was left unmade on purpose
    running: bool = True
    hold: str = "Waiting for the first pair."  # why the beam is held, or nothing
    trips: int = 0
    frames: int = 0
    latest: Guidance | None = None
    samples: deque[Sample] = field(default_factory=lambda: deque(maxlen=600))
    changes: deque[tuple[float, bool]] = field(default_factory=lambda: deque(maxlen=600))  # when, and whether held

    @property
    def current(self) -> bool:
        """Whether the newest sample still says where the patient is."""
        return self.running and not self.hold.startswith(_LATE)

    def see(self, result: Guidance | Refusal, exposed_s: float, now_s: float) -> None:
        self.tick(now_s)
        self.frames += 1
        if isinstance(result, Refusal):
            self.latest, sample, hold = None, Sample(exposed_s, None, None), f"Frame refused. {result.reason}"
        else:
            target = result.target
            bones = result.couch.then(self.baseline.inverse())
            target_mm = math.dist(target.today_mm, target.planned_mm) if target else None
            self.latest, sample = result, Sample(exposed_s, math.hypot(*bones.shift_mm), target_mm)
            hold = self._judge(sample, bones, target.radius95_mm if target else 0.0)
        self.samples.append(sample)
        self._set(self._lateness(now_s) or hold, now_s)

    def tick(self, now_s: float) -> None:
        if late := self._lateness(now_s):
            self._set(late, now_s)

    def stop(self, now_s: float) -> None:
        self.running = False
        self._set(_STOPPED, now_s)

    def _lateness(self, now_s: float) -> str:
        late = self.running and self.samples and now_s - self.samples[-1].at_s > LATE_S
        return f"{_LATE} the last analysed pair is more than {LATE_S:g} s old." if late else ""

    def _judge(self, sample: Sample, bones: Move, target_radius_mm: float) -> str:
        limit_mm = self.tolerance.hold_mm
        for subject, distance_mm in (("The target is", sample.target_mm), ("The bones are", sample.bone_mm)):
            if distance_mm is not None and not distance_mm <= limit_mm:
                return f"{subject} {distance_mm:.1f} mm out of place; the limit is {limit_mm:g} mm."
        if any(axis.endswith("_deg") for axis in self.tolerance.exceeded(bones)):
            return "The patient has turned by more than the tolerance."
        if not target_radius_mm <= LARGEST_RADIUS_MM:
            return f"The target's place is known only within {target_radius_mm:.1f} mm."
        return ""

    def _set(self, hold: str, now_s: float) -> None:
        if bool(hold) != bool(self.hold):
            self.changes.append((now_s, bool(hold)))
            self.trips += bool(hold) and self.running
        self.hold = hold if self.running else _STOPPED
