"""What the Acquire button calls, and the two sources that expose nobody."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from threading import Event
from typing import TYPE_CHECKING, Protocol

from igrt_engine.domain import Exposure, Patient, Radiograph, Refusal, Room
from igrt_engine.errors import IgrtError
from igrt_engine.geometry import Move
from igrt_engine.records import Acquisition, Source, Store

if TYPE_CHECKING:
    from igrt_engine.simulation import Fault, Truth


@dataclass(frozen=True)
class SourceStatus:
    """What an image source is doing while it is waited for."""

    text: str
    set_aside: str = ""  # why an image that arrived is not being used, if one is not


OnStatus = Callable[[SourceStatus], object] | None


class AcquisitionError(IgrtError):
    """No usable pair of images came."""


class Cancelled(AcquisitionError):
    """The user stopped waiting."""


@dataclass(frozen=True, eq=False)
class Acquired:
    exposure: Exposure
    truth: "Truth | None" = None  # only the simulator knows it
    replayed: Acquisition | None = None  # the record that it comes from, with what was decided then
    skipped: tuple[Radiograph, ...] = ()  # X-rays that were passed over for this newer frame, and must be counted
    age_s: float = 0.0  # for which a frame had been on this computer when it was handed out


class ImageSource(Protocol):
    kind: Source

    def acquire(
        self, cancel: Event, *, breath_hold: bool = False, continuing: bool = False, on_status: OnStatus = None
    ) -> Acquired:
        """Block until the next pair. `continuing` also admits one that came since the last call, for monitoring."""

    def next_frame(
        self, cancel: Event, *, breath_hold: bool = False, continuing: bool = False, on_status: OnStatus = None
    ) -> Acquired:
        """Likewise, for tracking: the newest frame, of two views or of one."""

    def left_over(self) -> Iterable[Radiograph]:
        """When a run of frames ends: the X-rays that have come and were not handed out, so that they are counted."""

    def has_newer(self) -> bool:
        """Whether an X-ray has come, unasked, since the last pair was handed out."""


def stop_if(cancel: Event) -> None:
    if cancel.is_set():
        raise Cancelled("the acquisition was cancelled")


class Simulator:
    """A patient on a simulated couch. Set `setup_error`, `breathing_mm` and `fault` between exposures."""

    kind = Source.SIMULATOR

    def __init__(self, patient: Patient, room: Room, seed: int = 0) -> None:
        from igrt_engine.simulation import SimulatedImager

        self._imager = SimulatedImager(patient, room, seed=seed)
        self.setup_error = Move()
        self.breathing_mm = 0.0
        self.fault: Fault | None = None

    def left_over(self) -> Iterable[Radiograph]:
        return ()

    def has_newer(self) -> bool:
        return False

    def acquire(
        self, cancel: Event, *, breath_hold: bool = False, continuing: bool = False, on_status: OnStatus = None
    ) -> Acquired:
        stop_if(cancel)
        exposed = self._imager.expose(self.setup_error, self.breathing_mm, fault=self.fault, breath_hold=breath_hold)
        stop_if(cancel)
        return Acquired(*exposed)

    next_frame = acquire


class Replay:
    """The pairs of a recorded fraction, one for each click, as they were used then."""

    kind = Source.REPLAY

    def __init__(self, store: Store, fraction_id: int) -> None:
        self._store, self._played = store, 0
        records = store.acquisitions(fraction_id)
        self._records = [one for one in records if store.keeps_images(one.purpose) and not one.figures_only]
        if not self._records:
            raise AcquisitionError("this fraction has no acquisitions to replay; choose another")
        first = store.load(self._records[0].id)
        self.room, self.region, self.fraction = first.room, first.region, store.fraction(fraction_id)
        self.markers = None if isinstance(first.result, Refusal) else first.result.planned_markers

    def left_over(self) -> Iterable[Radiograph]:
        return ()

    def has_newer(self) -> bool:
        return False

    def acquire(
        self, cancel: Event, *, breath_hold: bool = False, continuing: bool = False, on_status: OnStatus = None
    ) -> Acquired:
        stop_if(cancel)
        if self._played == len(self._records):
            raise AcquisitionError("every acquisition of this fraction has been replayed; choose another to go on")
        record = self._records[self._played]
        if on_status:
            place = f"{self._played + 1} of {len(self._records)}"
            on_status(SourceStatus(f"Replaying {place}, from {record.at:%Y-%m-%d %H:%M}"))
        self._played += 1
        if not (exposure := self._store.load(record.id).exposure).radiographs:
            raise AcquisitionError(f"acquisition {record.id} was another patient's, and was not kept; acquire the next")
        return Acquired(exposure, replayed=record)

    next_frame = acquire
