"""One frame after another: for monitoring, and for a set-up over a few breaths. This runs on a job's thread."""

import math
import secrets
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import count

from igrt_app.controller.frame_recording import FrameRecorder
from igrt_app.controller.imaging import AnalysedPair, Imaging
from igrt_app.worker.jobs import Job
from igrt_app.worker.tracking import AimAtTheMean, FollowFrame, SimulateFrame
from igrt_engine.acquisition import Acquired, AcquisitionError, Cancelled, ImageSource, SourceStatus
from igrt_engine.domain import Exposure, Guidance, Refusal
from igrt_engine.domain.tracking import Event, Fix
from igrt_engine.records import Purpose, Source
from igrt_engine.records.rows import FrameKind
from igrt_engine.tracking.breaths import LONGEST_GAP_S, mean_over_breaths

FRAME_S = 1 / 15  # of the simulator, for a target that breathes
BREATH_S = 5.0  # of the simulated patient
LEAST_BREATHS, STILL_FOR_S, LONGEST_S = 2, 8.0, 25.0  # for a mean: so many breaths, or so long if nothing moves
_LOOK_EVERY_S = 0.5  # at whether the frames so far give a mean
_ENOUGH = "That is enough for the mean. Stop the imager."


@dataclass(frozen=True, eq=False)
class AnalysedFrame:
    answer: Fix | Refusal
    acquired: Acquired  # as it came
    shown: Acquired  # with the console's exclusion regions
    time_s: float  # by the frames' own clock
    exposed_s: float  # when it reached this computer
    arrived_s: float  # and when its answer reached this process
    source: Source
    advice: str = ""  # to the therapist, in place of the usual words


def monitor(imaging: Imaging, simulated_frame_s: float, on_frame: Callable[[AnalysedFrame], None], job: Job) -> None:
    """Ends only by an error or by being cancelled. A frame that cannot be recorded is an error."""
    for frame in _frames(imaging, job, simulated_frame_s, FrameKind.FIGURES):
        job.post(on_frame, frame)


def set_up_over_breaths(
    imaging: Imaging, purpose: Purpose, on_frame: Callable[[AnalysedFrame], None], job: Job
) -> AnalysedPair:
    """The whole result of the pair that lies nearest to the mean, with each tracked target at its own mean.

    A real imager is followed until it stops, since any X-ray after the last one used would void the result.
    """
    breaths = _Breaths()
    with closing(_frames(imaging, job, FRAME_S, FrameKind.AVERAGED, lambda: breaths.enough)) as frames:
        for frame in frames:
            breaths.add(frame)
            job.post(on_frame, replace(frame, advice=_ENOUGH * (breaths.enough and frame.source.live)))
    fixes, last = breaths.fixes, breaths.fixes[-1]
    means = {n: mean_over_breaths(fixes, n) for n, one in enumerate(last.targets) if one in last.tracked}
    nearest = breaths.pairs[min(breaths.pairs, key=lambda z_mm: abs(z_mm - means[0].target.today_mm[2]))]

    def aimed(result: Guidance) -> Guidance:
        return imaging.engine.run(AimAtTheMean(imaging.patient, result, means))

    return imaging.analyse(job, purpose, nearest.acquired, nearest.source, finish=aimed)


class _Breaths:
    """The latest frames since the patient last moved, coughed or went unseen."""

    def __init__(self) -> None:
        self.fixes: list[Fix] = []
        self.pairs: dict[int, AnalysedFrame] = {}  # the newest at each millimetre of the breath
        self.enough = False
        self._why, self._begun_s, self._looked_s = "no frame was answered", math.inf, -math.inf

    def add(self, frame: AnalysedFrame) -> None:
        fix, self._begun_s = frame.answer, frame.arrived_s if self.enough else min(self._begun_s, frame.arrived_s)
        moved = isinstance(fix, Fix) and {Event.SLIDE, Event.IRREGULAR} & set(fix.events)
        if moved or (self.fixes and frame.time_s - self.fixes[-1].time_s > LONGEST_GAP_S):
            self.fixes, self.pairs, self.enough = [], {}, False
        if isinstance(fix, Refusal):
            self._why = fix.reason
        elif not fix.target or fix.target not in fix.tracked:
            raise AcquisitionError("the target is not seen, so its breaths cannot be followed; acquire one pair")
        else:
            self.fixes = [*(one for one in self.fixes if fix.time_s - one.time_s < LONGEST_S), fix]
            if len(fix.imagers) == 2:
                self.pairs[round(fix.target.today_mm[2])] = frame
            self._look()
        if not self.enough and frame.arrived_s - self._begun_s > LONGEST_S:
            raise AcquisitionError(f"there is no mean over breaths after {LONGEST_S:.0f} s: {self._why}")

    def _look(self) -> None:
        self._why = "the patient moved, or no whole breath was seen" if self.pairs else "no frame had both views"
        if self.pairs and not self.enough and self.fixes[-1].time_s - self._looked_s > _LOOK_EVERY_S:
            mean, self._looked_s = mean_over_breaths(self.fixes), self.fixes[-1].time_s
            long_enough = mean.breaths >= LEAST_BREATHS or mean.seconds > STILL_FOR_S * (1 + mean.breaths)
            self.enough = mean.complete and long_enough


def _frames(
    imaging: Imaging, job: Job, simulated_frame_s: float, kind: FrameKind, enough: Callable[[], bool] = lambda: False
) -> Generator[AnalysedFrame, None, None]:
    """Once there are `enough`, they end: the simulator's at once, and a real imager's when it pauses."""
    source, run_name = imaging.source(), secrets.token_hex(8)
    origin = source.kind if source else Source.SIMULATOR
    recorder = FrameRecorder(imaging.recorder, imaging.room, origin, imaging.region, kind)
    settled = imaging.settling(origin)
    clock = _FrameClock()
    frames = _from(source, imaging, job, enough) if source else _simulated(imaging, job, simulated_frame_s)
    try:
        while origin.live or not enough():
            job.check()
            recorder.check()
            if not (acquired := next(frames, None)):
                break
            exposed_s, exposure = time.monotonic() - acquired.age_s, acquired.exposure
            time_s = clock.advanced(exposure.radiographs[0].acquired_at, exposed_s)

            # The patient has been exposed, so from here the X-rays are counted whatever happens, even after Stop.
            recorder.count_skipped(imaging.unless_foreign(replace(exposure, radiographs=acquired.skipped)))
            try:
                exposure = settled(exposure)
                followed = imaging.engine.run(
                    FollowFrame(imaging.patient, imaging.region, imaging.markers, run_name, exposure, time_s)
                )
            except Exception as error:
                recorder.keep(imaging.unless_foreign(exposure), imaging.not_analysed(exposure, error), None, time_s)
                raise
            recorder.keep(exposure, followed.answer, followed.key_result, time_s)
            shown = replace(acquired, exposure=exposure)
            yield AnalysedFrame(followed.answer, acquired, shown, time_s, exposed_s, time.monotonic(), origin)
    finally:
        for image in source.left_over() if source else ():
            recorder.count_skipped(imaging.unless_foreign(Exposure((image,))))
            recorder.check()


def _from(source: ImageSource, imaging: Imaging, job: Job, enough: Callable[[], bool]) -> Iterator[Acquired]:
    def report(status: SourceStatus) -> None:
        job.check()
        job.post(imaging.on_status, status)

    for number in count():
        next_frame = partial(source.next_frame, breath_hold=imaging.breath_hold, continuing=number > 0)
        if not enough():
            yield next_frame(job.cancelled, on_status=report)
            continue
        paused = threading.Event()
        (timer := threading.Timer(LONGEST_GAP_S, paused.set)).start()
        try:
            yield next_frame(paused)
        except Cancelled:
            return
        finally:
            timer.cancel()


def _simulated(imaging: Imaging, job: Job, frame_s: float) -> Iterator[Acquired]:
    begun_s, due_s = None, 0.0
    while True:
        job.cancelled.wait(due_s - time.monotonic())
        job.check()
        scenario, due_s = imaging.scenario(), max(due_s + frame_s, time.monotonic())
        breathing = not imaging.breath_hold
        depth = math.sin(math.pi * (time.monotonic() - begun_s) / BREATH_S) ** 2 if begun_s else 0.0
        now = replace(scenario, breathing_mm=scenario.breathing_mm * depth) if breathing else scenario
        deepest_mm = scenario.breathing_mm * (breathing and not begun_s)
        request = SimulateFrame(imaging.patient, imaging.room, imaging.couch_angle_deg, now, not breathing, deepest_mm)
        exposure = imaging.engine.run(request)
        begun_s = begun_s or time.monotonic()
        yield Acquired(exposure)


class _FrameClock:
    """The imager's clock spaces the frames more evenly than their arrival does, unless it counts whole seconds."""

    def __init__(self) -> None:
        self._time_s, self._taken, self._exposed_s = 0.0, datetime.min, 0.0

    def advanced(self, taken: datetime | None, exposed_s: float) -> float:
        fine = taken and taken.microsecond and self._taken.microsecond and taken > self._taken
        step_s = (taken - self._taken).total_seconds() if taken and fine else exposed_s - self._exposed_s
        self._time_s += max(step_s, 1e-3)
        self._taken, self._exposed_s = taken or datetime.min, exposed_s
        return self._time_s
