"""A long run of tracking on the demo patient: error, time, memory and the records' size in each tenth.

usage: tracking.py [FRAMES] [PIXELS]

`VIEWS` says which imagers see each tenth. Each frame is recorded as the console does it for a patient.
"""

import math
import sys
import tempfile
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import psutil

from igrt_app.controller.frame_recording import FrameRecorder
from igrt_app.controller.recording import FractionRecorder
from igrt_engine import Fix, Move, SimulatedImager, Tracker, demo_patient, prepare, read_room
from igrt_engine.records import Source, Store
from igrt_engine.records.rows import FrameKind
from igrt_engine.records.trace import Beam, TracePoint

RATE_HZ, FRAMES_A_BREATH = 5, 20
VIEWS = ("both", "both", "in turn", "in turn", "one", "in turn", "in turn", "both", "both", "both")

frames = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
pixels, room = int(sys.argv[2]) if len(sys.argv) > 2 else 512, read_room("45-135")
room = replace(room, imagers=tuple(each.resized((pixels, pixels)) for each in room.imagers))
tracker, imager = Tracker(prepare(demo_patient())), SimulatedImager(demo_patient(), room)
folder = tempfile.TemporaryDirectory()
store = Store(Path(folder.name), practice=True)
store.keeps_images = lambda purpose: True  # which practice records otherwise do not
entry = store.add_patient(demo_patient())
fraction = FractionRecorder(store, entry, store.begin_fraction(entry.id))
recorder, trace = FrameRecorder(fraction, room, Source.SIMULATOR, None, FrameKind.FIGURES), fraction.trace_points()
# One breath of 12 mm, each pair with its own noise, played in a loop.
depths_mm = 6 - 6 * np.cos(np.arange(FRAMES_A_BREATH) * 2 * np.pi / FRAMES_A_BREATH)
loop = [imager.expose(Move(3, -2, 1, 0.5, -1, 1), depth_mm) for depth_mm in depths_mm]
print("frames  views    target mm  radius mm  couch mm  median ms  95 % ms  processor ms  memory MB  disk MB")
for views, numbers in zip(VIEWS, np.array_split(np.arange(frames), len(VIEWS))):
    rows = []
    for number in numbers.tolist():
        exposure, truth = loop[number % len(loop)]
        kept = {"both": slice(2), "one": slice(1), "in turn": slice(number % 2, number % 2 + 1)}[views]
        exposure, begun_s = replace(exposure, radiographs=exposure.radiographs[kept]), time.thread_time()
        fix = tracker.follow(exposure, number / RATE_HZ)
        assert isinstance(fix, Fix) and fix.target and truth.target_mm, fix
        off_mm = math.dist(fix.target.today_mm, truth.target_mm), math.dist(fix.couch.shift_mm, truth.couch.shift_mm)
        rows.append([*off_mm, fix.target.radius95_mm, fix.ms, 1000 * (time.thread_time() - begun_s)])
        recorder.keep(exposure, fix, tracker.key_result, fix.time_s)
        trace.add(TracePoint(datetime.now().astimezone(), *off_mm, 3.0, Beam.PERMITTED))
        recorder.check()
    fraction.xray_counts().result()  # which waits for the records
    disk_mb = sum(path.stat().st_size for path in store.root.rglob("*")) / 1e6
    (target, couch, radius, _, _), (*_, ms, processor_ms) = np.mean(rows, 0), np.median(rows, 0)
    slow_ms, megabytes = np.percentile(rows, 95, 0)[3], psutil.Process().memory_info().rss / 1e6
    errors, times = f"{target:10.2f} {radius:10.2f} {couch:9.2f}", f"{ms:10.1f} {slow_ms:8.1f} {processor_ms:13.1f}"
    print(f"{numbers[-1] + 1:6}  {views:7} {errors} {times} {megabytes:10.0f} {disk_mb:8.0f}", flush=True)
