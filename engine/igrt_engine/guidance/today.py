"""All that the X-rays say before the targets are looked for."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from igrt_engine.deformation.estimate import Estimate
from igrt_engine.domain import Anatomy, AnatomyChange, Exposure
from igrt_engine.guidance.changes import anatomy_changes
from igrt_engine.guidance.markers import MarkersToday, match_constellations
from igrt_engine.guidance.planned_targets import PreparedRegion
from igrt_engine.guidance.prepared import PreparedPatient
from igrt_engine.guidance.region import RegionMatch, match_region
from igrt_engine.guidance.uncertainty import tempered
from igrt_engine.imaging.views import View
from igrt_engine.projection.transfers import downloaded
from igrt_engine.registration.match import Match


@dataclass(frozen=True, eq=False)
class Today:
    views: tuple[View, ...]
    estimate: Estimate  # as far as it is believed
    radius95_mm: Tensor  # of its field, by the network's account
    anatomy: Anatomy  # both of those, on the host
    agreement: tuple[float, ...]  # of each X-ray with the deformed CT
    couch: RegionMatch  # of the region that the correction aligns
    regions: Mapping[PreparedRegion, RegionMatch]  # that, and any other that carries a target
    changes: tuple[AnatomyChange, ...]
    markers: tuple[MarkersToday, ...]


def measure_today(
    patient: PreparedPatient, exposure: Exposure, views: tuple[View, ...], whole: Match, estimate: Estimate
) -> Today:
    estimate, radius_mm = tempered(estimate, patient.criteria.tissue, patient.skeleton.device)
    anatomy = patient.guided.anatomy(estimate, radius_mm)
    wanted = dict.fromkeys([patient.region, *(each.carried_by for each in patient.targets if each.carried_by)])
    regions = {each: match_region(patient, each, exposure, views, whole, estimate, anatomy) for each in wanted}
    agreement, broad, to_pixel = downloaded(estimate.agreement, estimate.broad_images, estimate.to_broad_pixel)
    changes = anatomy_changes(patient.guided.cube, estimate, broad, to_pixel, patient.criteria.change)
    couch = regions[patient.region]
    markers = match_constellations(patient, couch)
    return Today(views, estimate, radius_mm, anatomy, tuple(agreement.tolist()), couch, regions, changes, markers)
