"""Whether the console keeps up with 15 pairs a second, from the simulator and then through the DICOM receiver.

    xvfb-run -a -s "-screen 0 1920x1080x24" python benchmarks/console_tracking.py [--frames 300] [--picture FILE]
        [--pixels 512] [--receiver-only]

It runs in demo mode on records of its own. The sender is another process on this computer, so it takes its share of
the cores, and the receiver listens on a free port of the loopback address. Its patient slides every ten seconds,
which starts tracking afresh. The records keep images as a patient's would, and their size is told, as is the memory.
"""

import argparse
import math
import multiprocessing
import os
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.synchronize import Event
from pathlib import Path
from statistics import median, quantiles

import psutil

_WARM_UP = 5  # frames
RATE_HZ, BREATH_MM, SENDER = 15, 8.0, "IMAGER"
SLIDE_MM, SLIDE_EVERY = 2.0, 150  # frames


def send(port: int, called: str, frames: int, pixels: int, ready: Event, go: Event) -> None:
    from pydicom.uid import ExplicitVRLittleEndian, RTImageStorage
    from pynetdicom import AE, evt

    from igrt_engine import Move, demo_patient, read_room
    from igrt_engine.acquisition.transport import hurry
    from igrt_engine.io.dicom.files import SIMULATED
    from igrt_engine.io.dicom.objects import Study
    from igrt_engine.io.dicom.rt_image import rt_image
    from igrt_engine.simulation.cine import Cine

    room, lying = read_room("45-135"), (Move(), Move(lateral_mm=SLIDE_MM))
    room = replace(room, imagers=tuple(imager.resized((pixels, pixels)) for imager in room.imagers))
    cine, study, entity = Cine(demo_patient(), room), Study(demo_patient().identity), AE(SENDER)
    for setup_error in lying:
        cine.rehearse(setup_error, BREATH_MM)
    entity.maximum_pdu_size, entity.dimse_timeout = 2**20, 5
    entity.add_requested_context(RTImageStorage, ExplicitVRLittleEndian)
    ready.set()
    go.wait()
    link = entity.associate("127.0.0.1", port, ae_title=called, evt_handlers=[(evt.EVT_DATA_SENT, hurry)])
    begun_s = time.monotonic()
    for number in range(frames):
        time.sleep(max(begun_s + number / RATE_HZ - time.monotonic(), 0))
        depth_mm = BREATH_MM * math.sin(math.pi * (time.monotonic() - begun_s) / 5) ** 2
        for image in cine.expose(lying[number // SLIDE_EVERY % 2], depth_mm).radiographs:
            link.send_c_store(rt_image(image, study, description=SIMULATED))
    print(f"  the sender got out {frames / (time.monotonic() - begun_s):.1f} pairs a second", flush=True)
    link.release()


def measure(frames: int, pixels: int, receiver_only: bool, picture: Path | None) -> None:
    from igrt_app.__main__ import start_application

    app = start_application(offscreen=True)
    from igrt_app.memory import Memory
    from igrt_app.panels.cards import BeamCard
    from igrt_app.state.scenario import Scenario
    from igrt_app.window.main import MainWindow
    from igrt_app.window.snapshot import run_until, settle
    from igrt_engine.acquisition.connections import Connections, Peer, write_connections
    from igrt_engine.acquisition.receiver import Receiver
    from igrt_engine.domain.tracking import Event as TrackingEvent
    from igrt_engine.geometry import Move
    from igrt_engine.records import Store, open_store
    from igrt_engine.records.inbox import Inbox

    Store.keeps_images = lambda store, purpose: True
    window = MainWindow(demo=True, memory=Memory(enabled=False))
    console, state = window.console, window.console.state
    window.show()
    (card,) = window.findChildren(BeamCard)
    console.patient.open_demo()
    settle(window)
    console.patient.confirm()
    console.setup.simulate(Scenario(Move(), 0.0))
    console.imaging.acquire()
    settle(window)
    console.review.check_on_images(True)
    console.review.accept()
    settle(window)
    console.setup.simulate(Scenario(Move(), BREATH_MM))

    both = psutil.Process(), psutil.Process(console.engine.pid)

    def cpu_s() -> list[float]:
        return [sum(process.cpu_times()[:2]) for process in both]

    def megabytes() -> str:
        files = (path for path in open_store(True).root.rglob("*") if path.is_file())
        disk = 0
        for path in files:
            with suppress(FileNotFoundError):
                disk += path.stat().st_size
        in_window, in_engine = (process.memory_info().rss / 1e6 for process in both)
        return f"{disk / 1e6:.0f} MB on disk; in memory {in_window:.0f} for the window, {in_engine:.0f} for the engine"

    def watch(name: str, begin: Callable[[], object], done: Callable[[int], bool]) -> None:
        """A verdict counts as shown once the window has painted what its frame changed."""
        used_s: list[float] = []
        shown: list[tuple[float, float]] = []
        restarting_ms: list[float] = []

        def note() -> None:
            card.repaint()
            if len(shown) == _WARM_UP:
                used_s[:] = cpu_s()
            shown.append((monitor.samples[-1].at_s, time.monotonic()))
            if monitor.latest and TrackingEvent.RESTARTING in monitor.latest.events:
                restarting_ms.append(1000 * (shown[-1][1] - shown[-1][0]))
            if len(shown) % 500 == 0:
                print(f"  after {len(shown)} verdicts: {megabytes()}", flush=True)

        state.flow.position_stands = True
        console.imaging.monitor()
        assert state.flow.monitor, state.flow.error
        monitor = state.flow.monitor
        state.frame_followed.connect(note)
        begin()
        run_until(lambda: done(len(shown)) or not monitor.running)
        assert monitor.running, state.flow.error
        window_ms, engine_ms = (1000 * (now - then) / len(shown[_WARM_UP:]) for now, then in zip(cpu_s(), used_s))
        if picture:
            window.grab().save(str(picture.with_stem(f"{picture.stem}-{name}")))
        console.cancel()
        run_until(lambda: not console._work.job.thread.is_alive())
        settle(window)
        state.frame_followed.disconnect(note)
        steady, refused = shown[_WARM_UP:], sum(sample.bone_mm is None for sample in monitor.samples)
        cuts_ms = quantiles((1000 * (at_s - arrived_s) for arrived_s, at_s in steady), n=20)
        rate_hz = (len(steady) - 1) / (steady[-1][0] - steady[0][0])
        print(f"{name}: {len(shown)} frames at {rate_hz:.1f} a second, {refused} refused")
        print(f"  from arrival to verdict: {cuts_ms[9]:.0f} ms, and {cuts_ms[18]:.0f} ms at the 95th percentile")
        if restarting_ms:
            spread = f"{median(restarting_ms):.0f} ms, and at most {max(restarting_ms):.0f}"
            print(f"  for the {len(restarting_ms)} frames that came during a restart: {spread}")
        print(
            f"  processor time for a frame: {window_ms:.0f} ms in the window's process, {engine_ms:.0f} in the engine's"
        )

    if not receiver_only:
        watch("simulator", lambda: None, lambda count: count >= frames)

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    peers = (Peer(ae_title=SENDER, may_send=True),)
    write_connections(connections := Connections(source="receiver", address="127.0.0.1", port=port, peers=peers))
    receiver, processes = Receiver(connections, Inbox(open_store(True).root)), multiprocessing.get_context("spawn")
    ready, go = processes.Event(), processes.Event()
    sender = processes.Process(target=send, args=(port, connections.ae_title, frames, pixels, ready, go), daemon=True)
    sender.start()
    run_until(ready.is_set)
    console.setup.rehearse(True)

    def begin() -> None:
        run_until(lambda: state.source_status or state.flow.error)
        go.set()

    watch("receiver", begin, lambda _: not sender.is_alive())
    counted = state.session.recorder.xray_counts().result().fraction
    print(f"at the end: {counted} X-rays counted, {megabytes()}")
    receiver.stop()
    window.close()
    app.quit()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument("--picture", type=Path)
    parser.add_argument("--pixels", type=int, default=512, help="a side, of the images that are sent")
    parser.add_argument("--receiver-only", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["IGRT_DATA_DIR"] = folder
        measure(given.frames, given.pixels, given.receiver_only, given.picture)
