"""The match of the bone that carries the target, and how far it may be wrong."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from igrt_engine.deformation.background import Background
from igrt_engine.deformation.cube import Squeezing
from igrt_engine.deformation.estimate import Estimate
from igrt_engine.domain import Cause, Exposure, MatchedRegion, Refusal
from igrt_engine.geometry import Array, Frame, Move, Transform
from igrt_engine.geometry.frames import affine
from igrt_engine.guidance.criteria import CouchCriteria
from igrt_engine.guidance.planned_targets import PreparedRegion
from igrt_engine.guidance.plausibility import ONE_IMAGE_IS_TOO_FEW, out_of_range
from igrt_engine.guidance.prepared import PreparedPatient
from igrt_engine.imaging import window
from igrt_engine.imaging.views import View
from igrt_engine.registration.match import Match
from igrt_engine.registration.pooling import Pooled, pooled
from igrt_engine.registration.pose import LEVER_MM, rigid_fit, six_axes_of
from igrt_engine.registration.region import Region
from igrt_engine.registration.region_match import RegionFit, Turns, fit_region, search_region

_ONE_START_MM = 1.0  # two starts as near as this end in the same place
_SEARCH_MM = 25.0
_RAYS_APART_MM, _RAYS_APART_BY_ITSELF_MM = 2.0, 1.25  # of the background; a small bone needs its neighbours sharp
_TURNS, _TURNS_AFTER_SEARCH = Turns(as_rivals=2, most=4), Turns(as_rivals=6, most=12)
_ADVICE = (
    "Open the collimator until both X-rays show that bone, or choose another region. If they do show it, the posture "
    "or the anatomy has changed too much: set up again, or image in 3D."
)


@dataclass(frozen=True, eq=False)
class RegionMatch:
    prepared: PreparedRegion
    whole: Match
    pooled: Pooled
    fit: RegionFit
    exposure: Exposure
    criteria: CouchCriteria

    @cached_property
    def to_planning(self) -> Array:
        """[4, 4] in planning LPS: from the region's place today, with the whole skeleton's move taken out."""
        about = affine(np.eye(3), self.prepared.region.centre_lps_mm)
        return about @ affine(self.pooled.pose[:, :3], self.pooled.pose[:, 3]) @ np.linalg.inv(about)

    @cached_property
    def displacement(self) -> Transform:
        """From a place of the region in the planning CT to where it lies today."""
        whole = self.whole.placement.displacement(self.whole.setup_error)
        return whole @ Transform(np.linalg.inv(self.to_planning), Frame.LPS, Frame.LPS)

    @cached_property
    def setup_error(self) -> Move:
        return self.whole.placement.setup_error(self.displacement)

    @cached_property
    def lost(self) -> bool:
        return _lost(self.prepared.region, self.fit, self.whole, self.criteria)

    @cached_property
    def couch_radius95_mm(self) -> float:
        return self.radius95_mm(np.array(self.whole.placement.isocentre_lps_mm))

    def radius95_mm(self, place_lps_mm: Array) -> float:
        """Of a place that moves with the region."""
        criteria, whole = self.criteria, self.whole
        from_bone = place_lps_mm - self.prepared.region.centre_lps_mm
        arm_mm = float(np.linalg.norm(place_lps_mm - whole.placement.isocentre_lps_mm))
        own_mm = criteria.region_standard_deviations * self.pooled.sd_mm(from_bone)
        whole_mm = criteria.standard_deviations * np.hypot(whole.shift_sd_mm, arm_mm * np.radians(whole.turn_sd_deg))
        unexplained_mm = self._unexplained_mm * np.hypot(1, np.linalg.norm(from_bone) / LEVER_MM)  # its turn counts too
        room_turn_mm = arm_mm * np.radians(self.exposure.geometry_radius95_deg or 0.0)
        measured_mm = np.hypot(own_mm, self.pooled.unbent * whole_mm) + unexplained_mm
        room_mm = np.hypot(self.exposure.geometry_radius95_mm or 0.0, room_turn_mm)
        return float(np.linalg.norm([measured_mm, self.pooled.unbent * whole.spread_mm, self.views_apart_mm, room_mm]))

    @cached_property
    def radius95_deg(self) -> float:
        own_deg = self.criteria.region_standard_deviations * self.pooled.sd_deg
        whole_deg = self.criteria.standard_deviations * self.whole.turn_sd_deg * self.pooled.unbent
        arc_mm = self.criteria.unexplained_turn * self._unexplained_mm
        arc_mm += self.criteria.views_apart_turn * self.views_apart_mm
        measured_deg = np.hypot(own_deg, whole_deg) + np.degrees(arc_mm / LEVER_MM)
        return float(np.hypot(measured_deg, self.exposure.geometry_radius95_deg or 0.0))

    @cached_property
    def views_apart_mm(self) -> float:
        """The patient lies as one of the views shows them, and the match may have followed the other."""
        return self.criteria.views_apart_factor * self.whole.views_apart_mm

    @cached_property
    def _unexplained_mm(self) -> float:
        """Today's bone is never quite the CT's, so no one pose is right. That grows as the images agree less."""
        criteria, unbent = self.criteria, self.pooled.unbent
        agreement = max(unbent * self.whole.on_bone + (1 - unbent) * self.fit.on_bone, 0.01)
        radius_mm = criteria.floor_mm + criteria.unexplained_mm * (1 - agreement) / agreement**0.5
        radius_mm += criteria.starved_view_mm * _faint(self.prepared.region, self.fit, self.whole, criteria).any()
        if len(self.exposure.radiographs) == 1:
            radius_mm += criteria.one_view_mm + criteria.one_view_unexplained_mm * (1 - self.whole.on_bone)
        return radius_mm


def match_region(
    patient: PreparedPatient,
    prepared: PreparedRegion,
    exposure: Exposure,
    views: tuple[View, ...],
    whole: Match,
    field: Squeezing,
    landmarks_today_lps_mm: Array,
) -> RegionMatch:
    """It starts both from the whole skeleton's match and from where the deformation puts that bone.

    That is where its landmarks are today, with the whole skeleton's move taken out.
    """
    region, skeleton = prepared.region, patient.skeleton
    centre, landmarks = region.centre_lps_mm, region.landmarks_lps_mm
    deformed = rigid_fit(landmarks_today_lps_mm - centre, landmarks - centre)
    apart_mm = np.linalg.norm(six_axes_of(deformed) * np.repeat([1, region.radius_mm / LEVER_MM], 3))
    starts = np.array([deformed, np.eye(3, 4)] if apart_mm > _ONE_START_MM else [np.eye(3, 4)])
    to_room = whole.placement.lps_to_room(whole.setup_error)

    def window_at(pose: Array, margin_mm: float = 0.0) -> window.Window:
        return window.window_about(views, to_room, centre - pose[:, 3] @ pose[:, :3], region.radius_mm + margin_mm)

    def fitted(part: window.Window, starts: Array, turns: Turns) -> RegionFit:
        return fit_region(skeleton, region, part, _behind(patient, prepared, field, part), starts, turns)

    criteria = patient.criteria.couch
    fit = fitted(window_at(deformed), starts, _TURNS)
    if not fit.settled:  # it may be on its way from far off, or a faint bone may be drifting after gas or contrast
        further = fitted(window_at(fit.pose), fit.pose[None], _TURNS)
        fit = further if further.on_bone > fit.on_bone + criteria.drift_margin else fit
    if _lost(region, fit, whole, criteria):  # a limb can lie farther from its place than the network reaches
        wide = window_at(np.eye(3, 4), _SEARCH_MM)
        guesses = np.array([*search_region(skeleton.device, region, wide, _SEARCH_MM), fit.pose])
        rough = fitted(wide, guesses, _TURNS_AFTER_SEARCH).pose
        again = fitted(window_at(rough), rough[None], _TURNS._replace(most=8))
        if again.on_bone > fit.on_bone + criteria.search_margin and not _faint(region, again, whole, criteria).any():
            fit = again
    return RegionMatch(prepared, whole, pooled(fit, region, patient.criteria.pooling), fit, exposure, criteria)


def warm_up_region(
    patient: PreparedPatient, prepared: PreparedRegion, views: tuple[View, ...], estimate: Estimate
) -> None:
    """Each kind of turn that a bone within the network's reach may need: from one start and from two."""
    region, to_room = prepared.region, estimate.placement.lps_to_room(estimate.setup_error)
    part = window.window_about(views, to_room, region.centre_lps_mm, region.radius_mm)
    background = _behind(patient, prepared, Squeezing.of(estimate.field_mm), part)
    never_settled = Turns(as_rivals=2, most=3, settled_pixels=1e-9)
    for count in (1, 2):
        fit_region(patient.skeleton, region, part, background, np.array([np.eye(3, 4)] * count), never_settled)


def _behind(patient: PreparedPatient, prepared: PreparedRegion, field: Squeezing, part: window.Window) -> Background:
    apart_mm = _RAYS_APART_BY_ITSELF_MM if prepared.region.by_itself else _RAYS_APART_MM
    return patient.guided.background(field, part, prepared.in_sharp_ct, apart_mm)


def _faint(region: Region, fit: RegionFit, whole: Match, criteria: CouchCriteria) -> Array:
    """[view]: its shadow is too faint, by more than gas or a breath, which spoil the whole images, accounts for."""
    faint = fit.contrast < (criteria.least_contrast if region.by_itself else criteria.least_contrast_of_nearest)
    return faint & (fit.contrast + 2 * fit.contrast_error < criteria.contrast_per_agreement * whole.on_bone)


def _lost(region: Region, fit: RegionFit, whole: Match, criteria: CouchCriteria) -> bool:
    """One view may be too noisy to show it, as a lateral one through the shoulders is, if the other does show it."""
    faint = _faint(region, fit, whole, criteria)
    absent = faint.all() or (faint & (fit.noise_share < criteria.starved_noise_share)).any()
    return bool(absent or fit.in_view.min() < criteria.least_in_view)


def unbelievable(patient: PreparedPatient, match: RegionMatch) -> Refusal | None:
    if match.lost:
        return Refusal(
            Cause.UNCERTAIN,
            f"The match is on {match.prepared.region.description}, which the X-rays do not show as the planning CT "
            f"has it. {_ADVICE}",
        )
    if refusal := out_of_range(match.setup_error, patient.criteria.match):
        return refusal
    radius_mm, largest_mm = match.couch_radius95_mm, match.criteria.largest_radius_mm
    if radius_mm <= largest_mm:
        return None
    why = f"The match is on {match.prepared.region.description}. {_ADVICE}"
    return Refusal(
        Cause.UNCERTAIN,
        f"The bones' position is uncertain by {radius_mm:.1f} mm, over {largest_mm:g} mm. "
        + (ONE_IMAGE_IS_TOO_FEW if len(match.exposure.radiographs) == 1 else why),
    )


def summary_of(patient: PreparedPatient, match: RegionMatch) -> MatchedRegion:
    """The rest of the skeleton is taken where the match of the whole put it."""
    region, others = match.prepared.region, patient.skeleton.landmarks_lps_mm
    off_mm = np.linalg.norm(Transform(match.to_planning, Frame.LPS, Frame.LPS)(others) - others, axis=1)
    off_deg = np.degrees(np.linalg.norm(six_axes_of(match.pooled.pose)[3:]) / LEVER_MM)
    low, high = (tuple(corner.tolist()) for corner in region.bounds_lps_mm)
    return MatchedRegion(region.description, low, high, float(np.sqrt(np.mean(off_mm**2))), float(off_deg))
