"""One run of frames on its way into the records."""

from collections import deque
from concurrent.futures import Future
from datetime import datetime
from functools import partial
from typing import Any

from igrt_app.controller.recording import Batches, FractionRecorder
from igrt_engine.domain import Cause, Exposure, Guidance, MatchRegion, Refusal, Room
from igrt_engine.domain.tracking import Event, Fix
from igrt_engine.records import Purpose, Source
from igrt_engine.records.frames import FrameFigures, as_result, keep_figures
from igrt_engine.records.rows import FrameKind

_SKIPPED = Refusal(Cause.UNCERTAIN, "Not analysed, since a newer frame had arrived.")
_MOST_UNWRITTEN = 100  # frames, after which the next waits for the disk


class FrameRecorder:
    def __init__(
        self, recorder: FractionRecorder, room: Room, source: Source, region: MatchRegion | None, kind: FrameKind
    ) -> None:
        self._recorder, self._room, self._source, self._region, self._kind = recorder, room, source, region, kind
        self._figures: Batches[FrameFigures] = Batches(partial(keep_figures, recorder.store, recorder.fraction.id))
        self._writes: deque[Future[Any]] = deque()
        self._refused = False
        self._events: set[Event] = set()  # of the last frame that was answered
        self._key_result: Guidance | None = None

    def keep(self, exposure: Exposure, answer: Fix | Refusal, key_result: Guidance | None, time_s: float) -> None:
        """A fresh start, and the first frame of a slide, a cough or a row of refusals, keep their images."""
        self._key_result = key_result or self._key_result
        notable = bool(set(answer.events) - self._events) if isinstance(answer, Fix) else not self._refused
        self._refused = isinstance(answer, Refusal)
        self._events = set(answer.events) if isinstance(answer, Fix) else self._events
        keeps = self._kind is FrameKind.FIGURES and self._recorder.store.keeps_images(Purpose.MONITOR)
        result = answer if isinstance(answer, Refusal) else self._key_result and as_result(answer, self._key_result)
        if result and keeps and self._recorder.allowance.admits(exposure, time_s, notable):
            given = exposure, result, self._room, self._source, self._region, Purpose.MONITOR
            self._writes.append(self._recorder.record(*given, model=FrameKind.TRACKED))
        else:
            self._count(exposure, answer)

    def count_skipped(self, exposure: Exposure) -> None:
        if exposure.radiographs:
            self._count(exposure, _SKIPPED)

    def check(self) -> None:
        """Raises whatever kept an earlier frame from being written."""
        while self._writes and (self._writes[0].done() or len(self._writes) > _MOST_UNWRITTEN):
            self._writes.popleft().result()

    def _count(self, exposure: Exposure, answer: Fix | Refusal) -> None:
        now = datetime.now().astimezone()
        frame = FrameFigures(now, exposure.radiographs, answer, self._kind, self._source, self._room.label)
        self._writes.append(self._figures.add(frame))
