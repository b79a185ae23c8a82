import os
import struct
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from threading import Event

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import dcmread

from igrt_engine.acquisition import AcquisitionError, Cancelled, Replay, WatchedFolder, folder, live_source
from igrt_engine.acquisition.connections import Connections, read_connections, write_connections
from igrt_engine.acquisition.pairing import Arrival, newest_pair
from igrt_engine.errors import InputError
from igrt_engine.geometry import Move
from igrt_engine.records import Source, open_store
from tests.engine.acquisition.wire import write_xray
from tests.engine.records.making import ROOM, exposure, patient, record, treat

QUICK = Connections(pair_within_s=1, clock_slack_s=20, wait_s=0.5)
PATIENT = QUICK.changed(wait_s=20)


@pytest.fixture
def panel(tmp_path):
    (tmp_path / "panel").mkdir()
    return tmp_path / "panel"


def watch(panel, limits=QUICK):
    return WatchedFolder(panel, ROOM, open_store(), limits)


def click(source, *steps, **options):
    """Acquire, and take each step the next time that the source says what it is waiting for."""
    steps = list(steps)
    return source.acquire(Event(), on_status=lambda text: steps and steps.pop(0)(), **options).exposure


def pair(panel, seed=0, taken=None, **values):
    taken = taken or datetime.now()
    return [write_xray(panel / f"{seed}-{angle}.dcm", angle, seed + angle, taken, **values) for angle in (135, 45)][
        ::-1
    ]


def test_a_fresh_pair_comes_in_the_rooms_order(panel):
    pair(panel, 1000)
    source, written = watch(panel, PATIENT), []
    got = click(source, lambda: written.extend(pair(panel)), breath_hold=True)
    assert [one.imager.name for one in got.radiographs] == ["45", "135"] and got.breath_hold
    assert all(np.array_equal(one.pixels, pixels) for one, pixels in zip(got.radiographs, written))
    (panel / "panel.log").write_text("exposed")
    assert not source.has_newer()
    later = pair(panel, 1)
    assert source.has_newer()
    assert np.array_equal(click(source, continuing=True).radiographs[0].pixels, later[0])


def test_what_was_there_before_the_click_is_not_used(panel):
    pair(panel)
    with pytest.raises(AcquisitionError, match="no X-ray arrived"):
        click(watch(panel))


@pytest.mark.parametrize(
    ("expose", "cause"),
    [
        (lambda panel: write_xray(panel / "a.dcm", 45, 0), "no X-ray came from imager 135"),
        (lambda panel: [write_xray(panel / f"{n}.dcm", 45, n) for n in (0, 1)], "no X-ray came from imager 135"),
        (lambda panel: pair(panel, taken=datetime.now() - timedelta(minutes=2)), "not just now"),
        (lambda panel: pair(panel, RTImageDescription="SIMULATED X-ray"), "simulated or a DRR"),
        (lambda panel: pair(panel, ImageType=["DERIVED", "SECONDARY", "DRR"]), "simulated or a DRR"),
        (lambda panel: pair(panel, taken=datetime.now() + timedelta(hours=1)), "not just now"),
        (lambda panel: [write_xray(panel / f"{angle}.dcm", angle, 0) for angle in (45, 135)], "repeats"),
        (lambda panel: [write_xray(panel / f"{angle}.dcm", angle, angle) for angle in (45, 200)], "does not fit"),
        (lambda panel: [write_xray(panel / f"{a}.dcm", a, a, PatientID=str(a)) for a in (45, 135)], "IDs differ"),
        (
            lambda panel: [
                write_xray(panel / f"{angle}.dcm", angle, angle, datetime.now() - timedelta(seconds=ago))
                for angle, ago in ((45, 5), (135, 0))
            ],
            "more than 1 s apart",
        ),
    ],
)
def test_no_pair_is_made_of(panel, expose, cause):
    with pytest.raises(AcquisitionError, match=cause):
        click(watch(panel), lambda: expose(panel))


def test_a_recorded_image_is_not_used_again_by_another_console(panel):
    store = open_store()
    first = click(watch(panel, PATIENT), lambda: pair(panel))
    record(store, store.begin_fraction(store.add_patient(patient()).id), images=first)
    with pytest.raises(AcquisitionError, match="repeats an earlier X-ray"):
        click(watch(panel), lambda: pair(panel))


@pytest.mark.parametrize("filler", [b"", b"\0"], ids=["growing", "preallocated"])
def test_a_half_written_image_is_waited_for(panel, tmp_path, filler, monkeypatch):
    monkeypatch.setattr(folder, "PADDED_SETTLE_S", 15)
    written, slow = pair(tmp_path), panel / "slow.dcm"
    whole = (tmp_path / "0-135.dcm").read_bytes()

    def write_slowly():
        (tmp_path / "0-45.dcm").rename(panel / "quick.dcm")
        slow.write_bytes(whole[:-4000] + filler * 4000)
        time.sleep(0.5)
        slow.write_bytes(whole)

    with ThreadPoolExecutor() as imager:
        got = click(watch(panel, PATIENT), lambda: imager.submit(write_slowly))
    assert np.array_equal(got.radiographs[1].pixels, written[1])


def test_a_writer_that_stalls_for_good_never_gives_an_image_but_a_dead_border_does(panel, tmp_path, monkeypatch):
    def expose(seed, top_rows, bottom_pixels):
        pair(tmp_path, seed)
        image = dcmread(tmp_path / f"{seed}-135.dcm")
        pixels = image.pixel_array.copy()
        pixels[:top_rows], pixels.reshape(-1)[-bottom_pixels:] = 0, 0
        image.PixelData = pixels.tobytes()
        image.save_as(panel / f"{seed}-135.dcm")
        (tmp_path / f"{seed}-45.dcm").rename(panel / f"{seed}-45.dcm")

    monkeypatch.setattr(folder, "PADDED_SETTLE_S", 0.2)
    with pytest.raises(AcquisitionError, match="half written"):
        click(watch(panel, QUICK.changed(wait_s=1.5)), lambda: expose(0, 4, 64 * 20))
    assert not click(watch(panel, PATIENT), lambda: expose(1, 4, 64 * 4)).radiographs[1].pixels[-4:].any()


def test_plain_images_go_by_name_or_folder_and_by_file_time(panel):
    def expose(*names, age_s=0):
        for name in names:
            Image.fromarray(random.integers(1, 60000, (64, 64)).astype(np.uint16)).save(panel / name)
            os.utime(panel / name, (time.time() - age_s,) * 2)

    random = np.random.default_rng(0)
    (panel / "45").mkdir()
    got = click(watch(panel, PATIENT), lambda: expose("135_45.tif", "45/135.png"))
    assert [(one.imager.name, one.label) for one in got.radiographs] == [("45", "135.png"), ("135", "135_45.tif")]
    with pytest.raises(AcquisitionError, match="start its name with"):
        click(watch(panel), lambda: expose("450.tif", "135.tif"))
    with pytest.raises(AcquisitionError, match="not just now"):
        click(watch(panel), lambda: expose("45.tif", "135.tif", age_s=600))


def test_waiting_can_be_cancelled_and_a_lost_folder_is_named(panel):
    cancel = Event()
    with pytest.raises(Cancelled):
        watch(panel, PATIENT).acquire(cancel, on_status=lambda text: cancel.set())
    with pytest.raises(AcquisitionError, match="cannot read the folder"):
        click(watch(panel, PATIENT), panel.rmdir)


@given(st.lists(st.tuples(st.booleans(), st.floats(0, 0.2)), min_size=1, max_size=6), st.randoms())
def test_a_stream_is_paired_frame_by_frame(frames, random):
    """Frames are a second apart and the last has come by half; any of the others may have lost an image."""
    a, b = exposure().radiographs
    arrivals = [Arrival(a, -1), Arrival(b, -1), Arrival(a, len(frames))]
    for second, (whole, lag) in enumerate(frames):
        arrivals += [Arrival(a, second), *[Arrival(b, second + lag)] * whole]
    random.shuffle(arrivals)
    latest = max((second for second, (whole, _) in enumerate(frames) if whole), default=-1)
    assert [round(one.taken_s) for one in newest_pair(arrivals, 2)] == [latest, latest]


def test_replay_gives_each_pair_once():
    store = open_store()
    fraction = treat(store, store.add_patient(patient()), Move(), Move())
    source = Replay(store, fraction.id)
    for seed in (100, 101):
        assert np.array_equal(click(source).radiographs[1].pixels, exposure(seed).radiographs[1].pixels)
    assert source.room.name == ROOM.name and not source.kind.live
    with pytest.raises(AcquisitionError, match="has been replayed"):
        click(source)


def test_settings_name_the_source_and_are_checked(panel, tmp_path):
    with pytest.raises(AcquisitionError, match="no image source is set"):
        live_source(ROOM, open_store())
    write_connections(Connections(source="folder", folder=str(panel)))
    assert live_source(ROOM, open_store()).kind == "folder"
    for wrong in ({"ae_title": "x" * 17}, {"port": 0}, {"address": ""}, {"peers": [{"ae_title": "A"}] * 2}):
        with pytest.raises(InputError, match=r"cannot be used|two peers"):
            read_connections().changed(**wrong)
    for text, cause in (('{"format": 2, "new": 1}', "newer release"), ("[", "not a settings file")):
        (tmp_path / "igrt-data" / "connections.json").write_text(text)
        with pytest.raises(InputError, match=cause):
            read_connections()


def png_written(path, pixels, moment):
    Image.fromarray(pixels).save(path, "PNG")
    content, chunk = path.read_bytes(), b"tIME" + struct.pack(">H5B", *moment.utctimetuple()[:6])
    stamp = struct.pack(">I", 7) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(content[:-12] + stamp + content[-12:])


@pytest.mark.parametrize(
    "write",
    [
        lambda path, pixels, moment: tifffile.imwrite(path, pixels, datetime=moment),
        png_written,
        lambda path, pixels, moment: write_xray(
            path, int(path.name), int(path.name), AcquisitionDateTime="", ContentDate=f"{moment:%Y%m%d}"
        ),
    ],
)
def test_a_fresh_copy_of_yesterdays_image_is_old(panel, write):
    def expose(moment):
        for angle in (45, 135):
            write(panel / str(angle), np.random.default_rng(angle).integers(1, 60000, (64, 64), np.uint16), moment)

    yesterday = (datetime.now() - timedelta(days=1)).astimezone()
    with pytest.raises(AcquisitionError, match=f"is dated {yesterday:%Y-%m-%d}"):
        click(watch(panel), lambda: expose(yesterday))
    assert len(click(watch(panel, PATIENT), lambda: expose(datetime.now().astimezone())).radiographs) == 2


@pytest.mark.parametrize("kind", [Source.FOLDER, Source.RECEIVER])
def test_frames_come_as_pairs_lone_views_or_in_turn_and_none_goes_uncounted(panel, kind, monkeypatch):
    monkeypatch.setattr(folder, "QUIET_S", 0)
    monkeypatch.setattr(folder, "SETTLE_S", 0)
    source, start = WatchedFolder(panel, ROOM, open_store(), PATIENT, kind), datetime.now()

    def expose(*views):
        for angle, at_ms in views:
            write_xray(panel / f"{at_ms}-{angle}.dcm", angle, at_ms + angle, start + timedelta(milliseconds=at_ms))

    def next_frame(**options):
        got = source.next_frame(Event(), **{"continuing": True} | options)
        return [one.imager.name for one in got.exposure.radiographs], len(got.skipped)

    first = [lambda: expose((135, 0), (45, 20))]
    assert next_frame(continuing=False, on_status=lambda _: first and first.pop()()) == (["45", "135"], 0)
    expose((45, 200))
    assert next_frame() == (["45"], 0)
    expose((135, 300), (45, 400), (135, 500), (45, 600))
    assert next_frame() == (["135"], 2)  # its turn, though the other's is newer
    assert next_frame() == (["45"], 0)
    expose((45, 700), (135, 700), (45, 800), (135, 800))
    assert next_frame() == (["45", "135"], 2)
    expose(*((angle, at_ms) for at_ms in (900, 1000, 1100) for angle in (45, 135)))
    assert next_frame() == (["45", "135"], 2)
    expose((45, 1200), (135, 1200))
    assert next_frame() == (["45", "135"], 2)  # the backlog is counted as soon as there is time
    assert len(list(panel.iterdir())) == (19 if kind is Source.FOLDER else 0) and not source.has_newer()


def test_a_backlog_of_frames_is_bounded_and_counted_to_the_last(panel, monkeypatch):
    monkeypatch.setattr(folder, "QUIET_S", 0)
    monkeypatch.setattr(folder, "_BACKLOG_FILES", 4)
    source, start = WatchedFolder(panel, ROOM, open_store(), PATIENT, Source.RECEIVER), datetime.now()
    numbers = iter(range(100))

    def expose(pairs):
        for at_ms in [100 * next(numbers) for _ in range(pairs)]:
            for angle in (45, 135):
                write_xray(panel / f"{at_ms}-{angle}.dcm", angle, at_ms + angle, start + timedelta(milliseconds=at_ms))

    got = [source.next_frame(Event(), on_status=lambda _: expose(1))]
    for _ in range(4):
        expose(4)
        got.append(source.next_frame(Event(), continuing=True))
    assert len(list(panel.iterdir())) == 4
    expose(1)
    monkeypatch.setattr(folder, "MOST_UNUSED_BYTES", 0)
    with pytest.raises(AcquisitionError, match="faster than this computer can read"):
        source.next_frame(Event(), continuing=True)
    assert sum(2 + len(one.skipped) for one in got) + len(list(source.left_over())) == 2 * next(numbers)
    assert not list(panel.iterdir()) and not source.has_newer()
