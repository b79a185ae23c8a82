"""The API's rows of speed.py, which runs this in a folder of inputs. usage: api.py SCRATCH"""

import sys
import time
from pathlib import Path

import numpy as np
from speed import Cost, report

import igrt_engine as igrt


def timed(name, work, *arguments, **keywords):
    began, cpu = time.perf_counter(), time.process_time()
    value = work(*arguments, **keywords)
    report(name, Cost(time.perf_counter() - began, time.process_time() - cpu))
    assert not isinstance(value, igrt.Refusal), value
    return value


timed("importing all of it", lambda: [getattr(igrt, name) for name in igrt.__all__])
timed("`demo_patient`", igrt.demo_patient)
patient = timed("`read_patient`, DICOM", igrt.read_patient, "plan", isocenter=(0, 0, 0))
timed("`read_patient`, NIfTI", igrt.read_patient, "ct.nii.gz", isocenter=(0, 0, 0), position="HFS")
room = timed("`read_room`", igrt.read_room, next(Path("data/rooms").glob("*/0001/room.json")))
exposure = timed("`read_exposure`", igrt.read_exposure, ["a.tif", "b.tif"], room)
imager = timed("`SimulatedImager`", igrt.SimulatedImager, patient, room)
timed("its first `expose`", imager.expose, igrt.Move(4, -6, 3), 8)
prepared = timed("`prepare`", igrt.prepare, patient, room=room)
result = timed("`guide`", igrt.guide, prepared, exposure)
timed("`guide`, tracking", igrt.guide, prepared, exposure, previous=result)
timed("`anatomy.locate`", result.anatomy.locate, np.loadtxt("points.csv", delimiter=",", skiprows=1))
today = timed("`todays_ct`", igrt.todays_ct, patient, result)
timed("`write_volume`", igrt.write_volume, Path(sys.argv[1], "today.nii.gz"), today)
