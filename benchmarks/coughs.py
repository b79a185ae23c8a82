"""Coughs of many sizes, directions and speeds, and the false alarms of irregular breathing. usage: coughs.py [PATIENTS]

Each made-up patient has the demo CT and a breath of their own, and is followed at each rate with each choice of views.
All soft tissue, with the tumour, is projected once and slid over the bones, so that a frame takes milliseconds.
"""

import copy
import math
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
from scipy import ndimage

from igrt_engine import Fix, Move, SimulatedImager, Tracker, demo_patient, prepare, read_room
from igrt_engine.domain import Volume
from igrt_engine.domain.exposure import WATER_PER_MM
from igrt_engine.domain.result import LARGEST_RADIUS_MM
from igrt_engine.domain.tracking import Event
from igrt_engine.projection import radiograph_mm
from igrt_engine.registration.skeleton import bone_excess_hu
from igrt_engine.simulation.imager import OPEN_FIELD, PHOTONS_PER_MM2

RATES_HZ = 5, 10, 15
VIEWS = {"both": lambda n: (0, 1), "in turn": lambda n: (n % 2,), "first": lambda n: (0,), "second": lambda n: (1,)}
TAUGHT_S, WATCHED_S, COUGHS = 10, 20, 5  # with pairs; then with the views in question; coughs that branch off from that
SHOWS_MM = 2.0  # from which a cough's two frames are counted


def breathing(random):
    """The target's shift at a time. No two breaths are alike, one in ten is a sigh, and the heart beats."""
    depth_mm, period_s, power = random.uniform(4, 18), random.uniform(3, 5), random.choice([2, 4, 6])
    along, lags_s = [*random.uniform(-0.35, 0.35, 2), -1], [*random.uniform(0, 0.3, 2), 0]
    sighs = 1 + 0.5 * (random.random(40) < 0.1)
    starts_s = np.cumsum(period_s * random.uniform(0.75, 1.25, 40) * sighs**0.5) - 2 * period_s
    depths_mm = depth_mm * random.uniform(0.7, 1.2, 40) * sighs
    beat_mm, pulse_hz = random.uniform(0, 0.7) * direction(random), random.uniform(1, 1.5)
    drift_mm_per_s = random.normal(0, 0.02, 3)

    def shift_mm(time_s):
        cycle = np.interp(time_s - np.array(lags_s), starts_s, np.arange(40))
        breath = depths_mm[cycle.astype(int)] * np.sin(np.pi * cycle) ** power * along
        return breath + beat_mm * math.sin(2 * math.pi * pulse_hz * time_s) + drift_mm_per_s * time_s

    return shift_mm


def cough(random):
    """Its shift at a time since it began: 3 to 20 mm in any direction, within 0.1 to 0.5 s, and then back."""
    peak_mm = math.exp(random.uniform(math.log(3), math.log(20))) * direction(random)
    rise_s, fall_s = random.uniform(0.1, 0.5), random.uniform(0.2, 1.2)
    return lambda time_s: peak_mm * math.sin(np.interp(time_s, [0, rise_s, rise_s + fall_s], [0, 0.5, 1]) * np.pi) ** 2


def direction(random):
    return (vector := random.normal(size=3)) / np.linalg.norm(vector)


class SlidingTissue:
    def __init__(self):
        patient, room = demo_patient(), read_room("45-135")
        room = replace(room, imagers=tuple(each.resized((256, 256)) for each in room.imagers))
        self.exposure, _ = SimulatedImager(patient, room).expose(Move())
        self.prepared, self.planned_mm = prepare(patient, room=room), np.array(patient.target.centroid_lps_mm)
        ct, self.to_room = patient.ct, patient.placement.lps_to_room()
        volumes = ct, Volume(ct.hu - bone_excess_hu(ct), ct.grid)
        self.layers = [[radiograph_mm(each, imager, self.to_room) for each in volumes] for imager in room.imagers]
        self.random = np.random.default_rng(0)

    def tracker(self):
        return Tracker(self.prepared)

    def branch(self, tracker):
        shared = self.prepared, self.prepared.region, tracker._key, tracker._last_images, tracker._answered_images
        return copy.deepcopy(tracker, {id(each): each for each in shared})

    def follow(self, tracker, time_s, shift_mm, views):
        """Whether it was noticed, the error, and the radius."""
        images, place = [], self.planned_mm + shift_mm
        for view in views:
            image, (whole, soft) = self.exposure.radiographs[view], self.layers[view]
            here, there = image.imager.project(self.to_room(np.array([self.planned_mm, place])))
            slid = ndimage.shift(soft, (there - here)[::-1], order=1, mode="nearest")
            primary = np.exp(-WATER_PER_MM * (whole - soft + slid))
            photons = PHOTONS_PER_MM2 * image.imager.pixel_at_isocentre_mm.prod() / np.percentile(primary[::8], 25)
            counts = primary + np.sqrt(primary / photons) * self.random.standard_normal(primary.shape, np.float32)
            images.append(replace(image, pixels=(OPEN_FIELD * counts).clip(1).astype(np.float32)))
        fix = tracker.follow(replace(self.exposure, radiographs=tuple(images)), time_s)
        if not isinstance(fix, Fix):
            return True, 0.0, math.inf
        noticed = bool({Event.IRREGULAR, Event.SLIDE} & set(fix.events))
        return noticed, math.dist(fix.target.today_mm, place), fix.target.radius95_mm


def trial(scene, seed, rate_hz, count):
    """One patient at one rate. `count` has a tally for each choice of views."""
    random = np.random.default_rng(seed)
    breath, taught = breathing(random), scene.tracker()
    for number in range(TAUGHT_S * rate_hz):
        scene.follow(taught, number / rate_hz, breath(number / rate_hz), (0, 1))
    numbers = range(TAUGHT_S * rate_hz, (TAUGHT_S + WATCHED_S) * rate_hz)
    for name, views in VIEWS.items():
        tracker, tally, alarmed, starts = scene.branch(taught), count[name], False, random.choice(numbers, COUGHS)
        for number in numbers:
            time_s = number / rate_hz
            for _ in range((starts == number).sum()):
                jolt, begun_s, coughing = cough(random), (number - random.random()) / rate_hz, scene.branch(tracker)
                frames = []
                for later in range(number, number + 2 * rate_hz):
                    off_mm = jolt(later / rate_hz - begun_s)
                    answer = scene.follow(coughing, later / rate_hz, breath(later / rate_hz) + off_mm, views(later))
                    frames.append((np.linalg.norm(off_mm), *answer))
                tally.update(judged(frames))
            noticed, error_mm, radius_mm = scene.follow(tracker, time_s, breath(time_s), views(number))
            tally.update(seconds=1 / rate_hz, frames=1, alarms=int(noticed > alarmed))
            tally.update(inside=int(error_mm <= radius_mm), wide=int(radius_mm > LARGEST_RADIUS_MM))
            alarmed = noticed


def judged(frames):
    """A cough is missed if a frame lies outside its radius, and no alarm has been raised by the next one."""
    off_mm, noticed, errors_mm, radii_mm = np.transpose(frames)
    outside, shows = np.flatnonzero(errors_mm > radii_mm), np.argmax(off_mm > SHOWS_MM)
    missed = bool(len(outside)) and not noticed[: outside[0] + 2].any()
    return {
        "coughs": 1,
        "at once": int(noticed[: shows + 2].any()),
        "missed": int(missed),
        "outside": len(outside),
        "beyond": int(missed and (errors_mm - radii_mm).max() > 2),
    }


def report(scene, patients):
    print("views    Hz  coughs  at once  missed  by over 2 mm  frames outside | alarms a minute  inside  over 5 mm")
    for rate_hz in RATES_HZ:
        count = {name: Counter() for name in VIEWS}
        for seed in range(patients):
            trial(scene, [seed, rate_hz], rate_hz, count)
        for name, n in count.items():
            coughs = f"{n['coughs']:7} {n['at once']:8} {n['missed']:7} {n['beyond']:13} {n['outside']:15}"
            shares = f"{n['inside'] / n['frames']:7.1%} {n['wide'] / n['frames']:10.1%}"
            print(f"{name:7} {rate_hz:3} {coughs} | {60 * n['alarms'] / n['seconds']:15.2f} {shares}", flush=True)


if __name__ == "__main__":
    report(SlidingTissue(), int(sys.argv[1]) if len(sys.argv) > 1 else 4)
