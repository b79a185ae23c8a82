"""Frames come many to a second. Each is counted and keeps its figures, but only a few can keep their images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from igrt_engine import __version__
from igrt_engine.domain import Exposure, Guidance, Radiograph, Refusal
from igrt_engine.domain.tracking import Fix
from igrt_engine.records import queries
from igrt_engine.records.rows import FrameKind, Purpose, Source
from igrt_engine.records.schema import transaction
from igrt_engine.records.store import Store

FIRST_BYTES, BYTES_PER_FRAME = 50e6, 120e3  # that a fraction's frames may take: 650 MB for 5,000 frames
KEPT_EVERY_S = 2.0


@dataclass(frozen=True, eq=False)
class FrameFigures:
    at: datetime
    radiographs: Sequence[Radiograph]  # which are counted, and not kept
    answer: Fix | Refusal
    kind: FrameKind
    source: Source
    room: str  # its label


class ImageAllowance:
    """Which of a fraction's frames keep their images: one every two seconds and each notable one, while they fit."""

    def __init__(self) -> None:
        self._bytes, self._kept_s = FIRST_BYTES, -float("inf")

    def admits(self, exposure: Exposure, time_s: float, notable: bool) -> bool:
        self._bytes += BYTES_PER_FRAME
        size = sum(image.pixels.nbytes for image in exposure.radiographs)
        spare = 0 if notable else FIRST_BYTES / 2  # so that routine frames leave room for notable ones
        if self._bytes - size < spare or not (notable or time_s - self._kept_s >= KEPT_EVERY_S):
            return False
        self._bytes, self._kept_s = self._bytes - size, time_s
        return True


def as_result(fix: Fix, key_result: Guidance) -> Guidance:
    """A tracked frame's figures, in the form in which an acquisition with images is stored."""
    figures = {"couch": fix.couch, "couch_radius95_mm": fix.couch_radius95_mm, "couch_on_target": None}
    targets = {"target": fix.target, "other_targets": fix.targets[1:], "markers": ()}
    return replace(key_result, model=FrameKind.TRACKED.value, timings_ms={"total": fix.ms}, **figures, **targets)  # type: ignore[arg-type]


def keep_figures(store: Store, fraction_id: int, frames: Sequence[FrameFigures]) -> None:
    """In one transaction."""
    with transaction(store.database, write=True) as db:
        queries.open_fraction(db, fraction_id)
        stamp = queries.stamp()
        for frame in frames:
            store.require_own_kind(frame.source, Exposure(tuple(frame.radiographs)))
            fix = frame.answer if isinstance(frame.answer, Fix) else None
            number = queries.insert(
                db,
                "acquisitions",
                **stamp | {"at": frame.at.astimezone(UTC).isoformat(timespec="milliseconds")},
                fraction=fraction_id,
                source=frame.source.value,
                purpose=Purpose.MONITOR.value,
                room=frame.room,
                model=frame.kind.value,
                weights="",
                software=__version__,
                couch=queries.move_text(fix.couch if fix else None),
                radius=fix.couch_radius95_mm if fix else None,
                refusal=frame.answer.reason if isinstance(frame.answer, Refusal) else "",
                couch_angle=fix.placement.couch_angle_deg if fix else None,
            )
            queries.insert_images(db, number, frame.radiographs)
