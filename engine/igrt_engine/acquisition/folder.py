"""Real imagers: X-rays that appear in a folder, written there by the panels' software or by our receiver."""

import os
import re
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from threading import Event

import numpy as np

from igrt_engine.acquisition.connections import Connections, read_connections
from igrt_engine.acquisition.pairing import Arrival, Framing, gap_s, newest_pair
from igrt_engine.acquisition.sources import Acquired, AcquisitionError, ImageSource, OnStatus, SourceStatus, stop_if
from igrt_engine.domain import Exposure, Radiograph, Room
from igrt_engine.errors import InputError
from igrt_engine.geometry import Array
from igrt_engine.io.xray_files import geometry_used, imager_named_by, pair_up, settle
from igrt_engine.io.xray_images import XrayImage, read_images
from igrt_engine.io.xray_sequence import ONE_FRAME_S
from igrt_engine.records import Source, Store
from igrt_engine.records.inbox import Inbox
from igrt_engine.records.packing import fingerprint

POLL_S, FRAME_POLL_S = 0.02, 0.005
SETTLE_S = 0.15  # a file is read once it has not changed for this long
PADDED_SETTLE_S = 3.0  # and one that ends in zeros, as a copy over a network share does until it is finished
BETTER_PARTNER_S = 0.4  # how long two X-rays of different moments wait for one that fits better
_NEWEST_FILES = 4  # that are read before a frame is looked for
_BACKLOG_FILES = 16  # that may lie unread; beyond that, up to as many more are read with the newest
MOST_UNUSED_BYTES = 250e6  # of one run's frames in the receiver's folder
QUIET_S = 0.5  # after which a wait for the next frame is worth telling
_IMAGE_NAME = re.compile(r"[^.~](.*\.(dcm|dicom|ima|tiff?|png|\d+)|[^.]*)", re.IGNORECASE)
Stamp = tuple[int, int]  # a file's modification time and size


def live_source(room: Room, store: Store) -> ImageSource:
    """The source that the department's settings name."""
    connections = read_connections()
    if connections.source == "receiver":
        inbox = Inbox(store.root)
        inbox.shelve_xrays(connections.port)
        return WatchedFolder(inbox.xray_folder(connections.port), room, store, connections, Source.RECEIVER)
    if connections.source == "folder" and connections.folder:
        return WatchedFolder(Path(connections.folder), room, store, connections)
    raise AcquisitionError("no image source is set; choose a watched folder or the DICOM receiver under Connections")


def _ends_in_zeros(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 32, 0))
        return not any(file.read())


def _stops_short(pixels: Array) -> bool:
    """A panel's dead border is as wide at the top as at the bottom, give or take two rows."""
    written = np.flatnonzero(pixels != pixels[-1, -1])
    return not len(written) or pixels.size - 1 - written[-1] > written[0] + 2 * pixels.shape[1]


def _taken_s(image: XrayImage, modified_s: float) -> float:
    """By the file's content where that tells, since a plain copy of an old file is dated now.

    Tags often count whole seconds. A file that was written within that second is dated more finely by the system.
    """
    stated = image.acquired_at or image.acquired_by
    if stated is None:
        return modified_s
    if (image.acquired_at is None or not image.is_dicom) and 0 <= modified_s - stated.timestamp() < 1:
        return modified_s
    return stated.timestamp() if image.acquired_at else min(stated.timestamp(), modified_s)


class WatchedFolder:
    """Hands out pairs that were exposed after the click. It never changes the folder.

    For the practice records it takes simulated images only, and for the patients' records none.
    """

    def __init__(
        self, folder: Path, room: Room, store: Store, limits: Connections, kind: Source = Source.FOLDER
    ) -> None:
        self.kind, self._folder, self._room, self._store, self._limits = kind, folder, room, store, limits
        self._handled: dict[str, Stamp] | None = None
        self._changing: dict[str, tuple[Stamp, float]] = {}
        self._waiting: list[Arrival] = []
        self._listed: dict[str, Stamp] = {}
        self._seen: set[str] = set()
        self._last_taken_s = self._run_began_s = 0.0
        self._bytes_before = 0  # in the folder, when the run of frames began
        self._problem, self._framing = "", Framing()

    def acquire(
        self, cancel: Event, *, breath_hold: bool = False, continuing: bool = False, on_status: OnStatus = None
    ) -> Acquired:
        limits, clicked_s, said = self._limits, time.time(), SourceStatus("")
        if self._handled is None or not continuing:
            self._handled, self._changing, self._waiting = self._listing(), {}, []
        earliest_s = max(clicked_s - limits.clock_slack_s, self._last_taken_s)
        self._waiting = [arrival for arrival in self._waiting if arrival.taken_s >= earliest_s]
        self._problem, start, news = "", time.monotonic(), None
        while True:
            stop_if(cancel)
            now = time.monotonic()
            if self._collect(self._handled, earliest_s, cancel):
                news = now
            del self._waiting[:-16]
            pair = newest_pair(self._waiting, limits.pair_within_s)
            if pair and (gap_s(*pair) < 0.1 or time.monotonic() - (news or start) > BETTER_PARTNER_S):
                return Acquired(self._hand_out(pair, breath_hold))
            patience = min(limits.wait_s, (news or now) - start + limits.pair_within_s + limits.clock_slack_s)
            if not pair and now - start > patience + PADDED_SETTLE_S * bool(self._changing):
                raise AcquisitionError(self._failure())
            if on_status and said != (said := self._status()):
                on_status(said)
            cancel.wait(max(POLL_S, min(time.monotonic() - now, 0.2)))  # a crowded folder is looked at less often

    def next_frame(
        self, cancel: Event, *, breath_hold: bool = False, continuing: bool = False, on_status: OnStatus = None
    ) -> Acquired:
        """The newest files are read first, and older ones only to be counted, so that a backlog delays no verdict.

        The receiver's own copy of each frame is removed once it has been read, or a fraction would fill the disk.
        """
        limits, start, said = self._limits, time.monotonic(), SourceStatus("")
        if self._handled is None or not continuing:
            self._handled, self._changing, self._waiting, self._framing = self._listing(), {}, [], Framing()
            self._last_taken_s = max(time.time() - limits.clock_slack_s, self._last_taken_s + ONE_FRAME_S)
            self._run_began_s = self._last_taken_s - ONE_FRAME_S
            self._bytes_before = sum(size for _, size in self._handled.values())
        self._problem, fresh_count, news = "", 0, start
        while True:
            stop_if(cancel)
            now, busy = time.monotonic(), self._collect(self._handled, self._run_began_s, cancel, _NEWEST_FILES)
            self._require_room()
            fresh = [one for one in self._waiting if one.taken_s >= self._last_taken_s - ONE_FRAME_S]
            news, fresh_count = now if len(fresh) > fresh_count else news, len(fresh)
            if frame := self._framing.next_of(fresh, now - news):
                break
            if now - start > limits.wait_s:
                raise AcquisitionError(self._failure())
            if on_status and (self._problem or now - start > QUIET_S) and said != (said := self._status()):
                on_status(said)
            cancel.wait(0 if busy else max(FRAME_POLL_S, min(time.monotonic() - now, 0.2)))
        waited, exposure = self._waiting, self._hand_out(frame, breath_hold)
        done = [one for one in waited if one not in self._waiting]
        self._remove(done)
        # A sender that has fallen behind delivers old frames, which only their own times give away.
        arrived_s = min(min(one.arrived_s, one.taken_s + limits.clock_slack_s) for one in frame)
        skipped = tuple(one.radiograph for one in done if one not in frame)
        return Acquired(exposure, skipped=skipped, age_s=max(time.time() - arrived_s, 0.0))

    def left_over(self) -> Iterator[Radiograph]:
        waiting, self._waiting, handled, earliest_s = self._waiting, [], self._handled, self._run_began_s
        yield from (one.radiograph for one in waiting)
        self._remove(waiting)
        if handled is None or not earliest_s:
            return
        try:
            unread = {path: stamp for path, stamp in self._listing().items() if handled.get(path) != stamp}
        except AcquisitionError:  # which has ended the run, and has been told
            return
        handled |= unread
        for path, stamp in unread.items():
            with suppress(InputError, OSError):
                arrivals = list(self._arrivals(Path(path), stamp, earliest_s))
                yield from (one.radiograph for one in arrivals)
                self._remove(arrivals)

    def _remove(self, arrivals: list[Arrival]) -> None:
        for path in (one.path for one in arrivals if one.path and self.kind is Source.RECEIVER):
            path.unlink(missing_ok=True)
            (self._handled or {}).pop(str(path), None)

    def _require_room(self) -> None:
        unused = sum(size for _, size in self._listed.values()) - self._bytes_before
        if self.kind is Source.RECEIVER and unused > MOST_UNUSED_BYTES:
            advice = "stop the imager, and lower its rate or the size of its images"
            raise AcquisitionError(self._problem or f"X-rays arrive faster than this computer can read them; {advice}")

    def has_newer(self) -> bool:
        if (handled := self._handled) is None:
            return False
        return bool(self._waiting) or any(handled.get(path) != stamp for path, stamp in self._listing().items())

    def _listing(self, unchanged: Container[str] = ()) -> dict[str, Stamp]:
        """Images in the folder, and in the sub-folders that are named after the imagers."""
        names, folders, found = {i.name.casefold() for i in self._room.imagers}, [str(self._folder)], {}
        try:
            for folder in folders:
                for entry in os.scandir(folder):
                    with suppress(FileNotFoundError):
                        if entry.path in unchanged:
                            found[entry.path] = self._listed[entry.path]
                        elif entry.is_file() and _IMAGE_NAME.fullmatch(entry.name):
                            facts = entry.stat()
                            found[entry.path] = (facts.st_mtime_ns, facts.st_size)
                        elif folder == folders[0] and entry.name.casefold() in names and entry.is_dir():
                            folders.append(entry.path)
        except OSError as error:
            advice = "reconnect it, or choose another under Connections"
            raise AcquisitionError(f"cannot read the folder {self._folder} ({error.strerror}); {advice}") from error
        return found

    def _collect(self, handled: dict[str, Stamp], earliest_s: float, cancel: Event, most: int | None = None) -> bool:
        """Read each file that is new and at rest, or only the newest few. True if anything is new."""
        news, now = False, time.monotonic()
        # The receiver's files appear whole, and among many frames it is slow to ask after each again and again.
        self._listed = self._listing(self._listed if most and self.kind is Source.RECEIVER else ())
        fresh = [(stamp, path) for path, stamp in self._listed.items() if handled.get(path) != stamp]
        for stamp, path in fresh:
            if path not in self._changing or self._changing[path][0] != stamp:
                self._changing[path], news = (stamp, now), True
        read, first = 0, len(self._waiting)
        most = most and most + min(max(len(fresh) - most - _BACKLOG_FILES, 0), _BACKLOG_FILES)
        for stamp, path in sorted(fresh, reverse=True):
            stop_if(cancel)
            if read == most:
                break
            try:
                if now - self._changing[path][1] < self._settle_s(Path(path)):
                    continue
                handled[path], news, read = stamp, True, read + 1
                del self._changing[path]
                self._waiting.extend(self._arrivals(Path(path), stamp, earliest_s))
            except (InputError, OSError) as error:  # a half-written file is read again when it changes
                self._problem = str(error)
        self._waiting[first:] = self._waiting[first:][::-1]  # into the order of their arrival
        return news

    def _settle_s(self, path: Path) -> float:
        if self.kind is Source.RECEIVER:  # its files appear whole
            return 0.0
        return PADDED_SETTLE_S if _ends_in_zeros(path) else SETTLE_S

    def _arrivals(self, path: Path, stamp: Stamp, earliest_s: float) -> Iterator[Arrival]:
        return filter(None, (self._arrival(raw, stamp, earliest_s) for raw in read_images(path)))

    def _arrival(self, raw: XrayImage, stamp: Stamp, earliest_s: float) -> Arrival | None:
        path, image = raw.path, self._settled(raw)
        if self.kind is not Source.RECEIVER and _ends_in_zeros(path) and _stops_short(raw.pixels):
            raise InputError(f"{image.label} is blank at its end, as if half written; check the imager's software")
        if self._store.practice and not raw.simulated:
            raise InputError(f"{image.label} is not marked as simulated, and a rehearsal takes no patient's X-ray")
        if raw.simulated and not self._store.practice:
            raise InputError(f"{image.label} is simulated or a DRR, and no X-ray of this patient; use demo mode for it")
        facts = path.stat()
        if (facts.st_mtime_ns, facts.st_size) != stamp:
            return None
        taken_s = _taken_s(raw, facts.st_mtime)
        taken = datetime.fromtimestamp(taken_s).astimezone()
        if not earliest_s <= taken_s <= time.time() + self._limits.clock_slack_s:
            when = f"{taken:%Y-%m-%d %H:%M:%S}"
            raise InputError(f"{image.label} is dated {when}, not just now; expose again, or set the imager's clock")
        if (mark := fingerprint(image)) in self._seen or self._store.has_image(image):
            raise InputError(f"{image.label} repeats an earlier X-ray; check the imager, and expose again")
        self._seen.add(mark)
        geometry = geometry_used([raw], self._room)
        return Arrival(replace(image, acquired_at=taken), taken_s, geometry, min(facts.st_mtime, time.time()), path)

    def _settled(self, image: XrayImage) -> Radiograph:
        folder = None if self.kind is Source.RECEIVER else self._folder  # its files are named by a hash
        imager = imager_named_by(image, self._room, folder) if image.geometry.toward_source is None else None
        radiograph = settle(image, self._room, imager=imager)
        label = f"the X-ray from imager {radiograph.imager.name}" if self.kind is Source.RECEIVER else image.path.name
        return replace(radiograph, label=label)

    def _hand_out(self, pair: tuple[Arrival, ...], breath_hold: bool) -> Exposure:
        self._last_taken_s = max(arrival.taken_s for arrival in pair)
        self._waiting = [a for a in self._waiting if a not in pair and a.taken_s >= self._last_taken_s]
        geometry = " and ".join(dict.fromkeys(arrival.geometry for arrival in pair))
        try:
            return pair_up([one.radiograph for one in pair], self._room, geometry=geometry, breath_hold=breath_hold)
        except InputError as error:
            raise AcquisitionError(str(error)) from None

    def _missing(self) -> list[str]:
        come = {arrival.radiograph.imager.name for arrival in self._waiting}
        return [imager.name for imager in self._room.imagers if imager.name not in come]

    def _status(self) -> SourceStatus:
        if self._problem:
            return SourceStatus(f"Waiting; set aside: {self._problem}", set_aside=self._problem)
        missing = self._missing()
        return SourceStatus(f"Waiting for imager {missing[0]}" if len(missing) == 1 else "Waiting for the exposure")

    def _failure(self) -> str:
        if self._problem:
            return self._problem
        if not self._waiting:
            place = "; is the receiver started?" if self.kind is Source.RECEIVER else f" in {self._folder}."
            return f"no X-ray arrived{place} Check Connections, then click Acquire before exposing"
        if missing := self._missing():
            return f"no X-ray came from imager {missing[0]}, and one alone is not used; check it, and expose again"
        return f"the X-rays were taken more than {self._limits.pair_within_s:g} s apart; expose both together"
