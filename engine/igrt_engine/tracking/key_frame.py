"""From a whole result to the 2D models against which the next frames are matched. All 3D work is done here."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from igrt_engine.domain import Basis, Exposure, Guidance, Radiograph, Target, Volume
from igrt_engine.domain.markers import MarkerMatch, MarkerState
from igrt_engine.geometry import Array, Frame, Transform
from igrt_engine.geometry.frames import affine
from igrt_engine.guidance.planned_targets import PlannedTarget, PreparedRegion, PreparedShadow
from igrt_engine.guidance.prepared import PreparedPatient
from igrt_engine.imaging import window
from igrt_engine.imaging.similarity import band_pass, local_power
from igrt_engine.imaging.views import View, line_integrals
from igrt_engine.imaging.window import Window
from igrt_engine.projection import Block
from igrt_engine.projection.materials import BONE_CONTRAST
from igrt_engine.registration import region_match, shadow_search
from igrt_engine.registration.gauss_newton import edge_strength, residual_of
from igrt_engine.registration.pose import LEVER_MM
from igrt_engine.registration.skeleton import bone_excess_hu
from igrt_engine.tracking import shadow
from igrt_engine.tracking.aperture import apertures_of
from igrt_engine.tracking.bone_patch import BonePatch, BoneView
from igrt_engine.tracking.correlation import distances
from igrt_engine.tracking.shadow import ShadowModel

_CLUTTER_PIXELS = 3
_LEAST_BONE_EVIDENCE = 15.0  # under which the search for it may settle on other shadows
_WIDER_MM = 75.0  # half the width of a patch of the skeleton
_MARKER_BAND_MM = (0.4, 1.4)
_MARKER_RIM_MM = 2.0  # beyond a marker's end, within which its shadow fades out
_SAME_PANEL_PIXELS = 0.05  # by which a fixed imager's stated geometry may waver


@dataclass(frozen=True, eq=False)
class KeyFrame:
    result: Guidance
    exposure: Exposure
    bones: Mapping[PreparedRegion, BonePatch]  # first the region that the couch aligns
    shadows: Mapping[int, ShadowModel]  # by the number of each target that was seen, or whose markers were

    def was_taken_like(self, radiograph: Radiograph) -> bool:
        """By one of its imagers, which has not moved and gives the same kind of image."""
        corners_mm, imager = 100 * np.vstack([np.eye(3), -np.eye(3)]), radiograph.imager
        return any(
            (own.imager.name, own.pixels.shape) == (imager.name, radiograph.pixels.shape)
            and np.abs(own.imager.project(corners_mm) - imager.project(corners_mm)).max() < _SAME_PANEL_PIXELS
            and np.array_equal(own.collimated_to, radiograph.collimated_to)  # type: ignore[arg-type]
            for own in self.exposure.radiographs
        )


def key_frame(patient: PreparedPatient, exposure: Exposure, result: Guidance) -> KeyFrame:
    views = line_integrals(exposure, patient.skeleton.device.place)
    on_bone = result.placement.displacement(result.couch.inverse())
    bones, shadows = {patient.region: _bone_patch(patient, patient.region, views, result, on_bone)}, {}
    for number, (planned, target) in enumerate(zip(patient.targets, result.targets)):
        if target.basis is Basis.MARKERS:
            markers = next(match for match in result.markers if target.name in match.targets)
            shadows[number] = _markers(markers, target, views, result)
        elif target.basis is Basis.SEEN and planned.shadow:
            shadows[number] = _tumour(patient, planned, planned.shadow, target, views, result, exposure)
        elif planned.carried_by and planned.carried_by not in bones:
            further = affine(np.eye(3), target.today_mm - on_bone(target.planned_mm))
            own = Transform(further, Frame.LPS, Frame.LPS) @ on_bone
            bones[planned.carried_by] = _bone_patch(patient, planned.carried_by, views, result, own)
    return KeyFrame(result, exposure, bones, shadows)


def _bone_patch(
    patient: PreparedPatient, prepared: PreparedRegion, views: tuple[View, ...], result: Guidance, at_key: Transform
) -> BonePatch:
    """A sliver of faint bone cannot be followed by itself. The still skeleton around it is then followed instead."""
    region, skeleton = prepared.region, patient.skeleton
    to_room = result.placement.lps_to_room() @ at_key

    def patch_of(bone: Block, centre_lps_mm: Array, half_width_mm: float) -> BonePatch:
        part = window.window_about(views, to_room, region.centre_lps_mm, half_width_mm)
        rays, mask, band = part.ray_matrices(centre_lps_mm), part.mask, part.band(region_match.BAND_MM)
        operators, shape = skeleton.device.operators, (window.PIXELS,) * 2
        projected = (1 + BONE_CONTRAST) * operators.project_with_jacobian(bone, rays, shape)
        own = (1 + BONE_CONTRAST) * operators.project(region.bone, part.ray_matrices(region.centre_lps_mm), shape)
        behind = _behind(patient, result, replace(part, lps_to_room=_as_skeleton_lies(result)), prepared.in_sharp_ct)
        xrays, drrs, alone = band_pass(torch.stack([part.images, behind + own, projected[:, 0]]), mask, band)
        xrays = residual_of(xrays, drrs, mask) + drrs
        jacobian = band_pass(torch.cat([projected[:, 1:4], projected[:, 4:] / LEVER_MM], 1), mask[:, None], band)
        clutter, edges = local_power(xrays - alone, mask, _CLUTTER_PIXELS), edge_strength(jacobian[None])[0] * mask
        images = zip(*(each.cpu() for each in (xrays, alone, clutter, jacobian, edges)))
        parts = zip(apertures_of(part, views).items(), part.pixels_per_mm(region.centre_lps_mm), images)
        by_imager = {name: BoneView(aperture, pixels_per_mm, *each) for (name, aperture), pixels_per_mm, each in parts}
        return BonePatch(centre_lps_mm, at_key, band, by_imager)

    own = patch_of(region.bone, region.centre_lps_mm, region.radius_mm)
    if own.evidence >= _LEAST_BONE_EVIDENCE:
        return own
    isocentre = np.array(skeleton.placement.isocentre_lps_mm)
    wider = patch_of(skeleton.levels[0].bones, isocentre, max(region.radius_mm, _WIDER_MM))
    return max(own, wider, key=lambda patch: patch.evidence)


def _tumour(
    patient: PreparedPatient,
    planned: PlannedTarget,
    tumour: PreparedShadow,
    target: Target,
    views: tuple[View, ...],
    result: Guidance,
    exposure: Exposure,
) -> ShadowModel:
    """All three layers are projected from today's anatomy."""
    place, guided, criteria = result.anatomy.rigid.inverse()(target.today_mm), patient.guided, patient.criteria.shadow
    part = _aperture_about(views, _as_skeleton_lies(result), place, tumour.radius_mm)
    rays = part.ray_matrices(place)
    rays[..., 3] /= target.scale  # a source that lies farther off sees the tumour smaller
    alone = target.scale * patient.skeleton.device.operators.project(tumour.alone, rays, (shadow.APERTURE_PIXELS,) * 2)
    ct = patient.skeleton.ct
    bones = guided.part_of_ct(Volume(bone_excess_hu(ct), ct.grid), bone=True)
    field_mm = patient.skeleton.device.tensor(result.anatomy.field_mm)
    ribs, behind = guided.project_part(field_mm, part, bones), _behind(patient, result, part, tumour.in_sharp_ct)
    band = part.band(shadow_search.BAND_MM)
    layers = band_pass(torch.stack([alone, behind - ribs, ribs], 1), torch.ones_like(part.mask[0]), band)
    shrinkage_mm = criteria.shrinkage_share * abs(1 - target.scale) * planned.structure.radius_mm
    floor_mm = float(np.linalg.norm([criteria.floor_mm, shrinkage_mm, exposure.geometry_radius95_mm or 0.0]))
    return _model(target, tumour.radius_mm, floor_mm, result, part, band, views, layers)


def _markers(match: MarkerMatch, target: Target, views: tuple[View, ...], result: Guidance) -> ShadowModel:
    """Their shadows are cut from the key frame's own X-rays, and all else in those moves as the organs do."""
    used, place = [each for each in match.sightings if each.state is MarkerState.USED], np.array(target.today_mm)
    arms_mm = [np.subtract(each.marker.centre_lps_mm, target.planned_mm) for each in used]
    radius_mm = max(float(np.linalg.norm(arm)) + each.marker.length_mm / 2 for arm, each in zip(arms_mm, used))
    part = _aperture_about(views, result.placement.lps_to_room(), place, radius_mm)
    band = part.band(_MARKER_BAND_MM)
    xrays, shares = band_pass(part.images, part.mask, band).cpu(), torch.zeros(part.mask.shape)
    for share, (name, aperture) in zip(shares, apertures_of(part, views).items()):
        for each in used:
            if (pixel := each.shadows.get(name)) is not None:
                centre = (np.add(pixel, 0.5) - aperture.first) / aperture.pitch - 0.5
                beyond_mm = distances(centre[None], len(share))[0] * part.pixel_mm - each.marker.length_mm / 2
                torch.maximum(share, (2 - beyond_mm / _MARKER_RIM_MM).clamp(0, 1), out=share)
    layers = torch.stack([xrays * shares, xrays * (1 - shares), torch.zeros_like(xrays)], 1)
    return _model(target, radius_mm, target.radius95_mm, result, part, band, views, layers)


def _model(
    target: Target,
    radius_mm: float,
    floor_mm: float,
    result: Guidance,
    part: Window,
    band: tuple[float, float],
    views: tuple[View, ...],
    layers: Tensor,
) -> ShadowModel:
    apertures, place, to_room = apertures_of(part, views), np.array(target.today_mm), result.placement.lps_to_room()
    by_imager = dict(zip(apertures, layers.cpu()))
    return ShadowModel(place, radius_mm, floor_mm, to_room, part.pixel_mm, band, apertures, by_imager)


def _aperture_about(views: tuple[View, ...], to_room: Transform, place_lps_mm: Array, radius_mm: float) -> Window:
    half_width_mm = (radius_mm + shadow.SEARCH_MM) * shadow.APERTURE_PIXELS / shadow.PIXELS
    return window.window_about(views, to_room, place_lps_mm, half_width_mm, shadow.APERTURE_PIXELS)


def _as_skeleton_lies(result: Guidance) -> Transform:
    """Into the room, from the frame in which the result's field is given."""
    return result.placement.lps_to_room() @ result.anatomy.rigid


def _behind(patient: PreparedPatient, result: Guidance, part: Window, without: Block) -> Tensor:
    return patient.guided.project(patient.skeleton.device.tensor(result.anatomy.field_mm), part, without)
