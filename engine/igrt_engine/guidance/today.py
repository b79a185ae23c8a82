"""All that the X-rays say before the targets are looked for."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from igrt_engine.deformation.estimate import Estimate
from igrt_engine.deformation.locating import Locating
from igrt_engine.domain import AnatomyChange, Exposure
from igrt_engine.geometry import Array
from igrt_engine.guidance.changes import anatomy_changes
from igrt_engine.guidance.markers import MarkersToday, match_constellations
from igrt_engine.guidance.planned_targets import PlannedTarget, PreparedRegion
from igrt_engine.guidance.prepared import PreparedPatient
from igrt_engine.guidance.region import RegionMatch, match_region
from igrt_engine.guidance.uncertainty import Maps, require_finite, tempered
from igrt_engine.imaging.views import View
from igrt_engine.projection.transfers import downloaded
from igrt_engine.registration.match import Match


@dataclass(frozen=True, eq=False)
class Expected:
    """Where the deformation alone puts a target's centroid."""

    today_lps_mm: Array
    radius95_mm: float


@dataclass(frozen=True, eq=False)
class Today:
    views: tuple[View, ...]
    estimate: Estimate
    believed: Maps  # its field as far as that is believed, with the radius by the network's account
    agreement: tuple[float, ...]  # of each X-ray with the deformed CT
    expected: Mapping[PlannedTarget, Expected]
    couch: RegionMatch  # of the region that the correction aligns
    regions: Mapping[PreparedRegion, RegionMatch]  # that, and any other that carries a target
    changes: tuple[AnatomyChange, ...]
    markers: tuple[MarkersToday, ...]


def measure_today(
    patient: PreparedPatient, exposure: Exposure, views: tuple[View, ...], whole: Match, estimate: Estimate
) -> Today:
    cube, device, targets, wanted = patient.guided.cube, patient.skeleton.device, patient.targets, patient.regions
    believed = tempered(estimate, patient.criteria.tissue, device)
    planned = np.vstack(
        [*(each.centroid_lps_mm for each in targets), *(each.region.landmarks_lps_mm for each in wanted)]
    )
    locating = Locating.of(planned, cube, believed.field.field_mm, believed.radius95_mm, device)
    total, found, agreement, broad, to_pixel = downloaded(
        believed.total, locating.found, estimate.agreement, estimate.broad_images, estimate.to_broad_pixel
    )
    require_finite(total, patient.guided.runtime)
    located = locating.located(found, estimate.rigid)
    expected = dict(zip(targets, map(Expected, located.today_lps_mm, located.radius95_mm[: len(targets)].tolist())))
    on_skeleton = estimate.rigid.inverse()(located.today_lps_mm[len(targets) :])
    landmarks = zip(wanted, np.split(on_skeleton, len(wanted)))  # each region has as many
    regions = {
        each: match_region(patient, each, exposure, views, whole, believed.field, its) for each, its in landmarks
    }
    changes = anatomy_changes(cube, estimate, broad, to_pixel, patient.criteria.change)
    couch = regions[patient.region]
    markers = match_constellations(patient, couch)
    return Today(views, estimate, believed, tuple(agreement.tolist()), expected, couch, regions, changes, markers)
