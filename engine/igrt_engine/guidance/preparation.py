"""Opening a patient."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from igrt_engine.deformation.estimate import GuidedModel
from igrt_engine.deformation.prepared import prepare_cube
from igrt_engine.deformation.rounds import AFRESH, FOLLOWING
from igrt_engine.deformation.tissue_priors import tissue_priors
from igrt_engine.domain import Encoding, Exposure, MatchRegion, Patient, Radiograph, Room
from igrt_engine.domain.markers import Marker
from igrt_engine.errors import BackendError
from igrt_engine.geometry import Imager, Move
from igrt_engine.guidance.anatomy_models import FromXraysAlone, VolumeModel
from igrt_engine.guidance.assessment import assess
from igrt_engine.guidance.criteria import DEFAULT_CRITERIA, Criteria
from igrt_engine.guidance.planned_targets import PlannedTarget, Planner, PreparedRegion
from igrt_engine.guidance.plausibility import image_figures
from igrt_engine.guidance.prepared import PreparedPatient
from igrt_engine.guidance.region import warm_up_region
from igrt_engine.guidance.targets import locate_targets
from igrt_engine.guidance.today import measure_today
from igrt_engine.imaging.views import line_integrals
from igrt_engine.markers.capsule import warm_up_capsule
from igrt_engine.markers.planned import checked, with_found_markers
from igrt_engine.models.names import GUIDED
from igrt_engine.models.personal import require_own_patient
from igrt_engine.projection import coarsened, radiograph_mm
from igrt_engine.registration.match import warm_up_match
from igrt_engine.registration.pyramid import pyramid_of
from igrt_engine.registration.skeleton import Skeleton, prepare_skeleton
from igrt_engine.runtime.backend import ONE_JOB, Backend, open_backend, stepped_down
from igrt_engine.runtime.gpu import first_line
from igrt_engine.runtime.threads import on_free_cores
from igrt_engine.segmentation.enclosure import cranium_around


@torch.no_grad()
def prepare(
    patient: Patient,
    *,
    model: str | Path = GUIDED,
    backend: str = "auto",
    room: Room | None = None,
    region: MatchRegion | None = None,
    criteria: Criteria = DEFAULT_CRITERIA,
) -> PreparedPatient:
    """`model` is a name or a weights file. The path is run once, for `room` if given, so that no click is the first.

    `region` is the bone that the couch correction aligns. Without one, it is the bone that carries the target.
    """
    runtime, patient = open_backend(model, backend), with_found_markers(patient)
    require_own_patient(runtime.weights.card, model, patient.identity.patient_id, patient.ct)
    with ONE_JOB, on_free_cores():
        while True:
            try:
                return _prepare_on(runtime, patient, room, region, criteria)
            except (BackendError, RuntimeError) as error:  # a capture that fails, or a GPU with too little memory
                if runtime.name == "cpu":
                    raise
                why = f"the {runtime.name} back end cannot run: {first_line(error)}"
            runtime = stepped_down(model, backend, runtime, why)


@torch.no_grad()
def with_region(prepared: PreparedPatient, region: MatchRegion | None) -> PreparedPatient:
    """The same opened patient with another match region, which takes far less time than opening them again."""
    with ONE_JOB:
        matched, targets = _planned(prepared.patient, prepared.skeleton, prepared.guided, prepared.volume_model, region)
    return replace(prepared, region=matched, targets=targets)


def with_markers(prepared: PreparedPatient, markers: Iterable[Marker]) -> PreparedPatient:
    """The same opened patient with other implanted markers, at once."""
    patient, targets = replace(prepared.patient, markers=checked(markers)), prepared.targets
    if not patient.targets and prepared.volume_model.follows_tissue:
        targets = (Planner(patient.ct, prepared.skeleton, prepared.guided).at_isocentre(),) if patient.markers else ()
    return replace(prepared, patient=patient, targets=targets)


def _planned(
    patient: Patient, skeleton: Skeleton, guided: GuidedModel, volume_model: VolumeModel, chosen: MatchRegion | None
) -> tuple[PreparedRegion, tuple[PlannedTarget, ...]]:
    planner = Planner(patient.ct, skeleton, guided)
    places = np.array([each.centroid_lps_mm for each in patient.targets] or [patient.placement.isocentre_lps_mm])
    crania = [cranium_around(skeleton.tissues, place) for place in places]
    region = planner.region(places[0], crania[0], chosen)
    if not volume_model.follows_tissue:
        return region, ()
    if patient.markers and not patient.targets:
        return region, (planner.at_isocentre(),)
    return region, tuple(planner.target(each, cranium, region) for each, cranium in zip(patient.targets, crania))


def _prepare_on(
    runtime: Backend, patient: Patient, room: Room | None, region: MatchRegion | None, criteria: Criteria
) -> PreparedPatient:
    deforms, device = runtime.weights.card.model == GUIDED, runtime.device.with_own_graphs()
    skeleton = prepare_skeleton(patient.ct, patient.placement, device)
    cube = prepare_cube(skeleton.ct, np.array(patient.placement.isocentre_lps_mm), device)
    guided = GuidedModel(cube, replace(runtime if deforms else open_backend(GUIDED, runtime.name), device=device))
    volume_model: VolumeModel = guided if deforms else FromXraysAlone(runtime)
    priors, planned = (
        tissue_priors(skeleton.tissues, cube.grid.binned(2), device),
        _planned(patient, skeleton, guided, volume_model, region),
    )
    prepared = PreparedPatient(patient, criteria, skeleton, guided, volume_model, priors, *planned)
    pair = _stand_in(skeleton, room, true_size=device.graphs is not None)
    _warm_up(prepared, pair)
    if device.graphs:
        _warm_up(prepared, replace(pair, radiographs=pair.radiographs[:1]))
        device.graphs.capturing = False
    return prepared


def _warm_up(prepared: PreparedPatient, exposure: Exposure) -> None:
    """Run each stage once, whatever the images show, so that kernels are loaded and graphs captured."""
    skeleton, placement, on_gpu = prepared.skeleton, prepared.patient.placement, prepared.backend != "cpu"
    if prepared.patient.markers:
        warm_up_capsule()
    views = line_integrals(exposure, skeleton.device.place, skeleton.device.run)
    match = warm_up_match(skeleton, pyramid_of(views, placement, skeleton.device), placement, thorough=on_gpu)
    if on_gpu:
        image_figures(match.pyramid, skeleton.device)
    schedule = AFRESH if on_gpu else replace(AFRESH, rounds=AFRESH.rounds[-1:])
    estimate = prepared.guided.estimate(views, placement, match.setup_error, schedule)
    for region in prepared.regions if on_gpu else ():
        warm_up_region(prepared, region, views, estimate)
    today = measure_today(prepared, exposure, views, match, estimate)
    result = assess(replace(prepared, volume_model=prepared.guided), today, locate_targets(prepared, today), None)
    if on_gpu:
        prepared.guided.estimate(views, placement, match.setup_error, FOLLOWING, result.anatomy)


def _stand_in(skeleton: Skeleton, room: Room | None, true_size: bool) -> Exposure:
    """Rough projections of the CT itself. The sizes of their fields matter, and to a graph their numbers of pixels."""
    usual = tuple(Imager.on_gantry(f"{angle}", angle, 1000, 1500, (512, 512), (430 / 512,) * 2) for angle in (45, 135))
    imagers = room.imagers if room and all(imager.shape for imager in room.imagers) else usual
    ct, to_room = coarsened(skeleton.ct, 4), skeleton.placement.lps_to_room(Move(1, 1, 1))
    sized = [imager if true_size else imager.resized((64, 64)) for imager in imagers]
    return Exposure(tuple(Radiograph(radiograph_mm(ct, each, to_room), each, Encoding(True, -1)) for each in sized))
