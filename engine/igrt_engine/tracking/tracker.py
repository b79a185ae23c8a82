"""From one frame to the next: a whole result now and then, and a 2D match for each frame in between."""

import math
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace

import numpy as np
import torch

from igrt_engine.domain import Cause, Exposure, Guidance, Radiograph, Refusal, Target
from igrt_engine.domain.exposure import change_of_set_up
from igrt_engine.domain.region import Place
from igrt_engine.domain.tracking import Event, Fix
from igrt_engine.errors import InputError
from igrt_engine.geometry import Array, Placement
from igrt_engine.guidance import checks
from igrt_engine.guidance.planned_targets import PreparedRegion
from igrt_engine.guidance.prepared import PreparedPatient
from igrt_engine.registration.pose import LEVER_MM
from igrt_engine.runtime.threads import at_most
from igrt_engine.tracking.bone_patch import find_bone
from igrt_engine.tracking.criteria import DEFAULT_CRITERIA, TrackingCriteria
from igrt_engine.tracking.kalman import Gaussian
from igrt_engine.tracking.key_frame import KeyFrame
from igrt_engine.tracking.path import Path
from igrt_engine.tracking.restart import new_key_frame
from igrt_engine.tracking.shadow import ShadowSighting, find_shadow
from igrt_engine.tracking.slides import AT_KEY, Bones, Slide, followed_bones


@dataclass(frozen=True, eq=False)
class _Frame:
    exposure: Exposure
    time_s: float
    placement: Placement


@dataclass(frozen=True, eq=False)
class _Restart:
    frame: _Frame
    earlier_images: list[tuple[float, Radiograph]]  # if one of them is a lone view's partner
    key: Future[KeyFrame | Refusal]
    events: tuple[Event, ...]  # of the frames that are answered meanwhile


class Tracker:
    """Follows one patient through one sequence. Its memory does not grow with the number of frames.

    A `live` tracker keeps no frame waiting for a restart, so its answers depend on how fast the computer is.
    """

    def __init__(
        self, prepared: PreparedPatient, criteria: TrackingCriteria = DEFAULT_CRITERIA, *, live: bool = False
    ) -> None:
        self._patient, self._criteria, self._live = prepared, criteria, live
        self._key: KeyFrame | None = None
        self._restart: _Restart | None = None
        self._bones: dict[PreparedRegion, Bones] = {}
        self._paths: dict[int, Path] = {}  # by the target's number
        self._last_images: list[tuple[float, Radiograph]] = []  # the newest, and the newest that crosses it
        self._answered_images: list[tuple[float, Radiograph]] = []  # likewise, of the frames that were not refused
        self._time_s = self._bones_s = self._tried_s = -math.inf  # of the last frame, bone match and key frame
        self._begun_s, self._slid = math.inf, False  # whether the bones have slid since a key frame was last tried
        self._moved_s = -math.inf  # of the last slide, cough or loss of the bones
        self._boneless: set[str] = set()  # the imagers whose last image did not show the bones

    @property
    def key_result(self) -> Guidance | None:
        """The whole result of the last key frame."""
        return self._key.result if self._key else None

    @torch.no_grad()
    def follow(self, exposure: Exposure, time_s: float) -> Fix | Refusal:
        """One frame, of two views or one, which was taken at `time_s` on any clock.

        Raises InputError for a frame that is out of order or contradicts the plan, and can go on after that.
        """
        begun_s = time.perf_counter()
        if not self._time_s < time_s < math.inf:
            raise InputError(f"the frame at {time_s:g} s is out of order: it is not later than the one before it")
        frame = _Frame(exposure, time_s, checks.placement_of(exposure, self._patient.patient))
        self._begun_s = min(self._begun_s, time_s)
        answer = self._repeated(exposure) or self._answer(frame)
        self._time_s, self._last_images = time_s, _with_newest(self._last_images, frame)
        ms = 1000 * (time.perf_counter() - begun_s)
        return replace(answer, timings_ms={"total": ms}) if isinstance(answer, Refusal) else replace(answer, ms=ms)

    def _answer(self, frame: _Frame) -> Fix | Refusal:
        criteria, since_tried_s = self._criteria, frame.time_s - self._tried_s
        if self._restart and not self._restart.key.done() and self._fits(frame):
            return self._matched(frame, *self._restart.events)
        if self._restart and not self._take_up(self._restart, frame) and self._fits(frame):
            return self._matched(frame, Event.STARTED)
        if not (self._key and self._fits(frame)):
            return self._afresh(frame) or self._matched(frame, Event.STARTED)
        # After a move, one frame is answered at once, and the next is checked by a whole result.
        may_retry, moved = since_tried_s >= criteria.retry_s, self._slid or self._far_from_key()
        patience_s = np.clip((self._tried_s - self._begun_s) / 2, criteria.retry_s, criteria.look_again_s)
        unseen = since_tried_s >= patience_s and any(target.missing for target in self._key.result.targets)
        if may_retry and (unseen or moved) and self._is_crossed(frame):
            # Where frames are sparse none queues, and a slide has been told already.
            if self._live and not (self._slid and frame.time_s - self._time_s > criteria.sparse_s):
                return self._matched(frame, *self._begin(frame, *[Event.RESTARTING] * moved, in_background=True).events)
            return self._matched(frame) if self._afresh(frame) else self._matched(frame, Event.STARTED)
        answer = self._matched(frame)
        # A lone view would lose the depth that has been learned, so it starts afresh only for lost bones.
        bones_lost = frame.time_s - self._bones_s >= criteria.retry_s
        if isinstance(answer, Refusal) and may_retry and (bones_lost or self._is_crossed(frame)):
            if not self._live:
                return self._afresh(frame) or self._matched(frame, Event.STARTED)
            self._begin(frame, Event.RESTARTING, in_background=True)
        return answer

    def _fits(self, frame: _Frame) -> bool:
        key, images = self._key, frame.exposure.radiographs
        return bool(key and key.result.placement == frame.placement and all(map(key.was_taken_like, images)))

    def _is_crossed(self, frame: _Frame) -> bool:
        return len(self._for_key(frame).radiographs) == 2

    def _afresh(self, frame: _Frame) -> Refusal | None:
        """Makes this frame the key frame, in line."""
        return self._take_up(self._begin(frame, in_background=False), frame)

    def _begin(self, frame: _Frame, *events: Event, in_background: bool) -> _Restart:
        exposure, self._tried_s, self._slid = self._for_key(frame), frame.time_s, False
        earlier = self._last_images if len(exposure.radiographs) > len(frame.exposure.radiographs) else []
        self._restart = _Restart(frame, earlier, new_key_frame(self._patient, exposure, in_background), events)
        return self._restart

    def _take_up(self, restart: _Restart, now: _Frame) -> Refusal | None:
        """Waits for the new key frame. If there is none, the last one stays."""
        self._restart, last, region = None, self._key, self._patient.region
        if isinstance(key := restart.key.result(), Refusal):
            return key
        if last and (gone := last.shadows.keys() - key.shadows.keys()):
            return _lost(key.result.targets[min(gone)], "a whole result does not find it either")
        if last and last.result.placement == key.result.placement and len(key.exposure.radiographs) == 2:
            centre = region.region.centre_lps_mm
            before = last.bones[region].displacement(self._bones[region].axes.mean)(centre)
            for path in self._paths.values():
                path.slide(Slide(key.bones[region].at_key(centre) - before, np.zeros((3, 3))))
        else:
            self._paths, self._answered_images = {}, restart.earlier_images
        behind = not self._answered_images or self._answered_images[0][0] < restart.frame.time_s
        for number, model in key.shadows.items():
            if number not in self._paths:
                sd_mm = key.result.targets[number].radius95_mm / self._criteria.standard_deviations
                self._paths[number] = Path(model.place_lps_mm, sd_mm, self._criteria)
            elif behind:
                self._paths[number].look_at(model.place_lps_mm)
        self._key, self._bones, self._bones_s = key, dict.fromkeys(key.bones, AT_KEY), restart.frame.time_s
        if behind and now is not restart.frame:
            self._matched(restart.frame)  # so that the paths learn what it showed
        return None

    def _for_key(self, frame: _Frame) -> Exposure:
        """A lone view, with the other imager's last if that is recent and the patient has not moved since."""
        images, breathes = frame.exposure.radiographs, any(each.breathes for each in self._patient.targets)
        within_s = self._criteria.partner_within_s if breathes else self._criteria.still_partner_within_s
        for at_s, other in self._last_images if len(images) == 1 else ():
            recent = at_s >= max(frame.time_s - within_s, self._moved_s) and not change_of_set_up(other, images[0])
            if recent and checks.crossed(other, images[0]) and other.couch_angle_deg == images[0].couch_angle_deg:
                return replace(frame.exposure, radiographs=(other, *images))
        return frame.exposure

    @at_most(1)  # a frame's images are so small that a second thread gains nothing, and may have to be waited for
    def _matched(self, frame: _Frame, *given: Event) -> Fix | Refusal:
        assert self._key
        key, criteria, images, events = self._key, self._criteria, frame.exposure.radiographs, list(given)
        names = {image.imager.name for image in images}
        sightings = {each: find_bone(patch, images, self._bones[each].axes.mean) for each, patch in key.bones.items()}
        for sighting in sightings.values():
            found = (sighting.agreement > criteria.least_on_bone) & (sighting.contrast > criteria.least_bone_contrast)
            if not found.all():
                if (name := images[int(found.argmin())].imager.name) not in self._boneless:
                    self._moved_s = frame.time_s
                self._boneless.add(name)
                advice = "Check that imager, and whether the patient has moved."
                return Refusal(Cause.LOST, f"The bones are not found in image {name}. {advice}")
        self._boneless -= names
        for region, sighting in sightings.items():
            seconds = frame.time_s - self._bones_s
            self._bones[region], slide = followed_bones(self._bones[region], sighting, seconds, criteria)
            if slide and region is self._patient.region:
                events.append(Event.SLIDE)
                self._slid, self._moved_s = True, frame.time_s
                for path in self._paths.values():
                    path.slide(slide)
        self._bones_s = frame.time_s

        seen, slid_mm = {}, -self._bones[self._patient.region].axes.mean[:3]
        for number, model in key.shadows.items():
            for expected in self._paths[number].places_to_search_lps_mm:
                seen[number] = find_shadow(model, images, expected, slid_mm)
                if not (why := _unbelievable(seen[number], criteria)):
                    break
            else:
                return _lost(key.result.targets[number], why)
        placed = []
        for number, target in enumerate(key.result.targets):
            if number in seen:
                place = Gaussian(seen[number].place_lps_mm, seen[number].covariance_mm2)
                on_path = self._paths[number].add(frame.time_s, place, names)
                if on_path.irregular:
                    events.append(Event.IRREGULAR)
                    self._moved_s = frame.time_s
                floor_mm = math.hypot(key.shadows[number].floor_mm, seen[number].gap_mm)
                placed.append(self._placed(target, on_path.place, floor_mm))
            else:
                region = self._patient.targets[number].carried_by or self._patient.region
                placed.append(
                    self._placed(target, self._carried(region, np.array(target.today_mm)), target.radius95_mm)
                )
        return self._fix(frame, placed, events)

    def _fix(self, frame: _Frame, placed: list[tuple[Target, Place]], events: list[Event]) -> Fix:
        assert self._key
        result, region, placement = self._key.result, self._patient.region, frame.placement
        patch = self._key.bones[region]
        isocentre = self._carried(region, patch.at_key(placement.isocentre_lps_mm))
        radius_mm, axis_radii_mm = self._radii(isocentre, result.couch_radius95_mm)
        self._answered_images = _with_newest(self._answered_images, frame)
        return Fix(
            time_s=frame.time_s,
            imagers=tuple(image.imager.name for image in frame.exposure.radiographs),
            placement=placement,
            couch=placement.setup_error(patch.displacement(self._bones[region].axes.mean)).inverse(),
            couch_radius95_mm=radius_mm,
            couch_axis_radii95_mm=axis_radii_mm,
            targets=tuple(target for target, _ in placed),
            axis_radii95_mm=tuple(radii for _, radii in placed),
            depth_age_s=frame.time_s - self._answered_images[1][0] if self._answered_images[1:] else math.inf,
            events=tuple(dict.fromkeys(events)),
            changes=result.changes,
        )

    def _carried(self, region: PreparedRegion, at_key_lps_mm: Array) -> Gaussian:
        """Where a place of the key frame is now, if it moves with that bone."""
        assert self._key
        patch, bones = self._key.bones[region], self._bones[region].axes
        planned = patch.at_key.inverse()(at_key_lps_mm)
        jacobian = np.column_stack([np.eye(3), np.cross(np.eye(3), planned - patch.centre_lps_mm).T / LEVER_MM])
        return Gaussian(patch.displacement(bones.mean)(planned), jacobian @ bones.covariance @ jacobian.T)

    def _placed(self, target: Target, place: Gaussian, floor_mm: float) -> tuple[Target, Place]:
        (x, y, z), (radius_mm, axis_radii_mm) = place.mean.tolist(), self._radii(place, floor_mm)
        return replace(target, today_mm=(x, y, z), radius95_mm=radius_mm), axis_radii_mm

    def _radii(self, place: Gaussian, floor_mm: float) -> tuple[float, Place]:
        """In all, and along each axis. The floor may lie along any one of them."""
        squares = self._criteria.standard_deviations**2 * place.covariance.diagonal()
        x, y, z = np.sqrt(squares + floor_mm**2).tolist()
        return float(np.sqrt(squares.sum() + floor_mm**2)), (x, y, z)

    def _far_from_key(self) -> bool:
        axes = np.array([bones.axes.mean for bones in self._bones.values()])
        shift_mm, arc_mm = np.linalg.norm(axes.reshape(-1, 2, 3), axis=2).max(0)
        return bool(
            shift_mm > self._criteria.farthest_slide_mm
            or np.degrees(arc_mm / LEVER_MM) > self._criteria.farthest_turn_deg
        )

    def _repeated(self, exposure: Exposure) -> Refusal | None:
        """An imager that has frozen would show a patient who never moves."""
        for image in exposure.radiographs:
            if any(np.array_equal(image.pixels, last.pixels) for _, last in self._last_images):
                return Refusal(Cause.REPEATED, f"Image {image.imager.name} repeats an earlier one. Check that imager.")
        return None


def track(prepared: PreparedPatient, frames: Iterable[tuple[Exposure, float]]) -> Iterator[Fix | Refusal]:
    """An answer for each exposure and its time in seconds, as soon as that frame has been given."""
    tracker = Tracker(prepared)
    return (tracker.follow(exposure, time_s) for exposure, time_s in frames)


def _with_newest(images: list[tuple[float, Radiograph]], frame: _Frame) -> list[tuple[float, Radiograph]]:
    newest, *earlier = [*((frame.time_s, image) for image in frame.exposure.radiographs), *images]
    return [newest, *(each for each in earlier if checks.crossed(each[1], newest[1]))][:2]


def _unbelievable(sighting: ShadowSighting, criteria: TrackingCriteria) -> str:
    faintest, darkest = criteria.contrast
    least_evidence = criteria.least_evidence * len(sighting.contrast)
    if not (sighting.evidence > least_evidence and np.all(sighting.contrast > faintest)):
        return "nothing like it shows near its last place"
    if not (sighting.lead > criteria.least_lead and np.all(sighting.contrast < darkest)):
        return "it cannot be told from other shadows"
    if not sighting.gap_mm < criteria.widest_gap_mm:
        return f"the two views put it {sighting.gap_mm:.1f} mm apart"
    return ""


def _lost(target: Target, why: str) -> Refusal:
    return Refusal(Cause.LOST, f"The target {target.name} is lost: {why}. If it stays lost, review a new pair.")
