"""One fraction's records, written in order on a thread of their own."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from igrt_engine.domain import Exposure, Guidance, MatchRegion, Refusal, Room
from igrt_engine.geometry import Move
from igrt_engine.models.names import GUIDED
from igrt_engine.records import Action, Entry, Fraction, Purpose, Source, Store
from igrt_engine.records.frames import ImageAllowance
from igrt_engine.records.plan_settings import PlanSettings, keep_plan_settings, plan_settings
from igrt_engine.records.statements import StatementKind, sign
from igrt_engine.records.trace import TracePoint, keep_trace_points
from igrt_engine.review.xrays import Regions

FIGURES_FIRST_S = 0.04  # for which other work leaves the cores to painting a new result's figures and slices
_BATCH_S = 0.4  # for which a row waits for others
T = TypeVar("T")
_writer = ThreadPoolExecutor(1, "records")  # Python finishes its queue before it exits


class Batches(Generic[T]):
    """Rows that come many to a second, and share a transaction. Each keeps its place before all later records."""

    def __init__(self, write: Callable[[list[T]], None]) -> None:
        self._write, self._turn = write, threading.Lock()
        self._open: tuple[list[T], Future[None]] | None = None

    def add(self, row: T) -> Future[None]:
        with self._turn:
            rows, written = self._open = self._open or ([], _writer.submit(self._flush, time.monotonic() + _BATCH_S))
            rows.append(row)
        return written

    def _flush(self, due_s: float) -> None:
        time.sleep(max(due_s - time.monotonic(), 0))
        with self._turn:
            batch, self._open = self._open, None
        self._write(batch[0] if batch else [])


@dataclass(frozen=True)
class XrayCounts:
    fraction: int
    course: int

    def plus(self, taken: int) -> "XrayCounts":
        return XrayCounts(self.fraction + taken, self.course + taken)


@dataclass(frozen=True)
class FractionRecorder:
    """Each method returns at once. An acquisition is named by the future of its number."""

    store: Store
    entry: Entry
    fraction: Fraction
    allowance: ImageAllowance = field(default_factory=ImageAllowance)  # which all its runs of frames share

    def record(
        self,
        exposure: Exposure,
        result: Guidance | Refusal,
        room: Room,
        source: Source,
        region: MatchRegion | None,
        purpose: Purpose,
        rematch_of: int | None = None,
        model: str = GUIDED,
    ) -> Future[int]:
        def write() -> int:
            time.sleep(FIGURES_FIRST_S)
            return self.store.record(
                self.fraction.id,
                exposure,
                result,
                room=room,
                source=source,
                model=model,
                purpose=purpose,
                rematch_of=rematch_of,
                region=region,
            )

        return _writer.submit(write)

    def decide(
        self,
        acquisition: Future[int],
        action: Action,
        couch: Move | None = None,
        note: str = "",
        guard: Callable[[], object] = lambda: None,
    ) -> Future[None]:
        """`guard` runs last thing before the decision is written, and stops it by raising."""

        def write() -> None:
            number = acquisition.result()
            guard()
            self.store.decide(number, action, couch, note)

        return _writer.submit(write)

    def keep_exclusions(self, room: Room, regions: Regions) -> Future[None]:
        return _writer.submit(self.store.keep_exclusions, self.entry.id, room.name, regions)

    def keep_settings(self, settings: PlanSettings) -> Future[None]:
        return _writer.submit(keep_plan_settings, self.store, self.entry.id, settings)

    def settings(self) -> Future[PlanSettings]:
        return _writer.submit(plan_settings, self.store, self.entry.id)

    def sign(self, kind: StatementKind, name: str, *texts: str) -> Future[None]:
        def write() -> None:
            for text in texts:
                sign(self.store, self.fraction.id, kind, name, text)

        return _writer.submit(write)

    def trace_points(self) -> Batches[TracePoint]:
        return Batches(partial(keep_trace_points, self.store, self.fraction.id))

    def exclusions(self, room: Room) -> Future[Regions]:
        return _writer.submit(self.store.exclusions, self.entry.id, room.name)

    def xray_counts(self) -> Future[XrayCounts]:
        count, entry_id = self.store.exposure_count, self.entry.id
        return _writer.submit(lambda: XrayCounts(count(entry_id, self.fraction.id), count(entry_id)))

    def close(self) -> Future[None]:
        return _writer.submit(self.store.close_fraction, self.fraction.id)
