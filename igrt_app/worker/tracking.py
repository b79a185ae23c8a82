"""What the console asks of the engine's process for each frame. The tracker stays there, and only figures come back."""

import secrets
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from igrt_app.state.scenario import Scenario
from igrt_app.worker.engine import prepared_patient
from igrt_app.worker.request import Kept, WorkerRequest
from igrt_engine import guidance, tracking
from igrt_engine.domain import Exposure, Guidance, MatchRegion, Patient, Refusal, Room
from igrt_engine.domain.markers import Marker
from igrt_engine.domain.tracking import Fix
from igrt_engine.records.files import without_volume
from igrt_engine.tracking.breaths import MeanOverBreaths

if TYPE_CHECKING:
    from igrt_engine.simulation.cine import Cine


@lru_cache(1)
def _tracker(patient: Patient, region: MatchRegion | None, markers: tuple[Marker, ...], run: str) -> "tracking.Tracker":
    return tracking.Tracker(guidance.with_markers(prepared_patient(patient, region), markers), live=True)


@lru_cache(1)
def _cine(patient: Patient, room: Room, couch_angle_deg: float) -> "Cine":
    from igrt_engine.simulation.cine import Cine

    turned = replace(patient, placement=replace(patient.placement, couch_angle_deg=couch_angle_deg))
    return Cine(turned, room, seed=secrets.randbits(32))


@dataclass(frozen=True, eq=False)
class Followed:
    answer: Fix | Refusal
    key_result: Guidance | None = None  # without its volume and field, and only when tracking starts afresh


@dataclass(frozen=True, eq=False)
class FollowFrame(WorkerRequest[Followed]):
    patient: Kept[Patient]
    region: Kept[MatchRegion | None]
    markers: tuple[Marker, ...]
    run_name: str  # another one starts another tracker
    exposure: Exposure
    time_s: float

    def run(self) -> Followed:
        tracker = _tracker(self.patient, self.region, self.markers, self.run_name)
        earlier, answer = tracker.key_result, tracker.follow(self.exposure, self.time_s)
        return Followed(answer, without_volume(key) if (key := tracker.key_result) and key is not earlier else None)


@dataclass(frozen=True, eq=False)
class SimulateFrame(WorkerRequest[Exposure]):
    patient: Kept[Patient]
    room: Kept[Room]
    couch_angle_deg: float
    scenario: Scenario
    breath_hold: bool
    rehearsed_mm: float = 0.0  # the depth of a breath that is first made ready

    def run(self) -> Exposure:
        cine, scenario = _cine(self.patient, self.room, self.couch_angle_deg), self.scenario
        if self.rehearsed_mm:
            cine.rehearse(scenario.setup_error, self.rehearsed_mm, scenario.fault)
        return cine.expose(
            scenario.setup_error, scenario.breathing_mm, fault=scenario.fault, breath_hold=self.breath_hold
        )


@dataclass(frozen=True, eq=False)
class AimAtTheMean(WorkerRequest[Guidance]):
    patient: Kept[Patient]
    result: Guidance
    means: dict[int, MeanOverBreaths]

    def run(self) -> Guidance:
        return tracking.aimed_at_the_mean(self.result, self.means, self.patient)
