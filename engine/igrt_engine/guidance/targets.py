"""Where each target is today, what that rests on, and how far it may be wrong."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from igrt_engine.deformation.background import Background
from igrt_engine.domain import Basis, Target
from igrt_engine.geometry import Array
from igrt_engine.geometry.frames import affine
from igrt_engine.guidance.criteria import ShadowCriteria
from igrt_engine.guidance.planned_targets import PlannedTarget, PreparedShadow
from igrt_engine.guidance.prepared import PreparedPatient
from igrt_engine.guidance.region import RegionMatch
from igrt_engine.guidance.today import Today
from igrt_engine.imaging import window
from igrt_engine.imaging.similarity import Band
from igrt_engine.projection import Block, Operators
from igrt_engine.projection.transfers import downloaded
from igrt_engine.registration.shadow_search import BAND_MM, SEARCH_MM, Sighting, search_shadow
from igrt_engine.registration.two_views import common_axis

_WINDOW_MARGIN_MM = 7.0  # beyond the farthest place that is searched
_RAYS_APART_MM = 1.5  # of the background


@dataclass(frozen=True, eq=False)
class Finding:
    """A target, and how the tissue in it has moved if that was measured."""

    target: Target
    size_mm: float  # the radius of a ball that holds it
    to_planning: Array | None = None  # [4, 4] in LPS, from today with the whole skeleton's move taken out
    carried_mm: float = 0.0  # the radius of a larger ball of soft tissue that is known to have moved with it
    edge_radius95_mm: float = 0.0  # of the target's surface, where that is more than its centroid's


def locate_targets(patient: PreparedPatient, today: Today) -> tuple[Finding, ...]:
    return tuple(_locate(patient, planned, today) for planned in patient.targets)


def _locate(patient: PreparedPatient, planned: PlannedTarget, today: Today) -> Finding:
    if planned.carried_by is not None and not today.regions[planned.carried_by].lost:
        return _on_bone(planned, today.regions[planned.carried_by])
    marked = _by_its_markers(patient, planned, today)
    if marked and marked.target.can_be_aimed_at:
        return marked
    if planned.shadow is not None and (seen := _by_its_shadow(patient, planned, planned.shadow, today)):
        return seen
    return marked or _inferred(patient, planned, today)


def _target(
    planned: PlannedTarget, today_lps_mm: Array, radius95_mm: float, basis: Basis, missing: bool = False
) -> Target:
    x, y, z = today_lps_mm.tolist()
    name, centroid = planned.structure.name, planned.structure.centroid_lps_mm
    return Target(name, centroid, (x, y, z), float(radius95_mm), basis, planned.breathes, missing)


def _on_bone(planned: PlannedTarget, match: RegionMatch) -> Finding:
    centroid = planned.centroid_lps_mm
    target = _target(planned, match.displacement(centroid), match.radius95_mm(centroid), Basis.BONE)
    return Finding(target, planned.structure.radius_mm, match.to_planning)


def _inferred(patient: PreparedPatient, planned: PlannedTarget, today: Today) -> Finding:
    criteria, located = patient.criteria.tissue, today.expected[planned]
    surroundings_mm = max(located.radius95_mm, today.couch.radius95_mm(planned.centroid_lps_mm))
    radius_mm = np.hypot(surroundings_mm, criteria.unseen_breathing_mm if planned.breathes else criteria.unseen_mm)
    return Finding(
        _target(planned, located.today_lps_mm, radius_mm, Basis.INFERRED, bool(planned.shadow or planned.carried_by)),
        planned.structure.radius_mm,
    )


def _by_its_markers(patient: PreparedPatient, planned: PlannedTarget, today: Today) -> Finding | None:
    markers = next((each.constellation for each in today.markers if planned in each.targets), None)
    if markers is None:
        return None
    centroid, bones, exposure = planned.centroid_lps_mm, today.couch.displacement, today.couch.exposure
    place, rim = (
        bones(markers.carry(centroid)),
        centroid + planned.structure.radius_mm * np.vstack([np.eye(3), -np.eye(3)]),
    )
    radii_mm = np.array([markers.radius95_mm(centroid), max(map(markers.radius95_mm, rim))])
    if len(today.views) == 1:  # the markers say nothing of depth, which stays as it is inferred
        inferred = _inferred(patient, planned, today).target
        beam = place - today.estimate.placement.lps_to_room().inverse()(exposure.radiographs[0].imager.source_room_mm)
        place += beam * (beam @ (inferred.today_mm - place)) / (beam @ beam)
        radii_mm = radii_mm.clip(max=inferred.radius95_mm)
    radius_mm, edge_mm = np.hypot(radii_mm, exposure.geometry_radius95_mm or 0.0)
    turn = bones.matrix[:3, :3] @ markers.rotation
    to_planning = np.linalg.inv(affine(turn, place - turn @ centroid)) @ today.estimate.rigid.matrix
    carried_mm = np.linalg.norm(markers.used_lps_mm - centroid, axis=1).max()
    target = _target(planned, place, radius_mm, Basis.MARKERS)
    return Finding(target, planned.structure.radius_mm, to_planning, float(carried_mm), float(edge_mm))


def _by_its_shadow(
    patient: PreparedPatient, planned: PlannedTarget, shadow: PreparedShadow, today: Today
) -> Finding | None:
    estimate, device, criteria = today.estimate, patient.skeleton.device, patient.criteria.shadow
    located = today.expected[planned]
    if any(np.linalg.norm(located.today_lps_mm - each.centre_lps_mm) < each.diameter_mm / 2 for each in today.changes):
        return None  # whatever edge was found in there might be the new tissue's
    expected, to_room = (
        estimate.rigid.inverse()(located.today_lps_mm),
        estimate.placement.lps_to_room(estimate.setup_error),
    )
    part = window.window_about(today.views, to_room, expected, shadow.radius_mm + SEARCH_MM + _WINDOW_MARGIN_MM)
    background = patient.guided.background(today.believed.field, part, shadow.in_sharp_ct, _RAYS_APART_MM)
    pixels_per_mm = part.pixels_per_mm(expected)
    geometry = part.ray_matrices(expected), device.tensor(pixels_per_mm), part.band(BAND_MM)
    searched = device.run(_searched, device.operators, part.cutting, background, shadow.alone, *geometry)
    sighting = Sighting(*(each.astype(float) for each in downloaded(*searched)))
    if not _believed(sighting, criteria, two_views=len(today.views) == 2):
        return None

    (scale, stretch), found = sighting.shape.tolist(), expected + sighting.shift_mm
    scales = scale * np.array([1, 1, stretch])
    parts_mm = [
        criteria.floor_mm + criteria.standard_deviations * float(sighting.sd_mm),
        criteria.shrinkage_share * abs(1 - scales).max() * planned.structure.radius_mm,
        today.couch.exposure.geometry_radius95_mm or 0.0,
    ]
    if len(today.views) == 2:  # a breath between the two images moves the tumour, though not the bones
        apart_mm = abs(float(np.subtract(*sighting.each_view_mm) @ common_axis(pixels_per_mm)))
        parts_mm.append(max(today.couch.views_apart_mm, today.couch.criteria.views_apart_factor * apart_mm))
    else:
        parts_mm += [located.radius95_mm, today.couch.radius95_mm(expected), criteria.unseen_depth_mm]
    target = _target(planned, estimate.rigid(found), float(np.linalg.norm(parts_mm)), Basis.SEEN)
    target = replace(target, scale=scale)
    return Finding(target, shadow.radius_mm, affine(np.eye(3) / scales, planned.centroid_lps_mm - found / scales))


def _searched(
    operators: Operators,
    cutting: window.Cutting,
    background: Background,
    tumour: Block,
    rays: Tensor,
    pixels_per_mm: Tensor,
    band: Band,
) -> Sighting[Tensor]:
    behind, alone = background.drrs(operators, cutting.pixels), operators.project(tumour, rays, (cutting.pixels,) * 2)
    return search_shadow(*cutting.images_and_mask(), behind, alone, pixels_per_mm, band)


def _believed(sighting: Sighting[Array], criteria: ShadowCriteria, two_views: bool) -> bool:
    """With one view every place along the beam is a rival, which the radius allows for."""
    faintest, darkest = criteria.contrast
    return bool(
        sighting.evidence > criteria.least_evidence
        and (sighting.lead > criteria.least_lead or not two_views)
        and np.all((sighting.contrast > faintest) & (sighting.contrast < darkest))
        and np.linalg.norm(sighting.shift_mm) < SEARCH_MM
    )
