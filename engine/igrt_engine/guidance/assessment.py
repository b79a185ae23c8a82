"""From what was measured to the result that is shown."""

from igrt_engine.deformation.locating import Locating
from igrt_engine.deformation.on_device import AnatomyOnDevice
from igrt_engine.domain import Basis, Guidance, Located
from igrt_engine.geometry import Array, Transform
from igrt_engine.guidance.aim import couch_on_target
from igrt_engine.guidance.markers import turned_with_markers
from igrt_engine.guidance.notes import notes_on
from igrt_engine.guidance.prepared import PreparedPatient
from igrt_engine.guidance.region import summary_of
from igrt_engine.guidance.targets import Finding
from igrt_engine.guidance.today import Today
from igrt_engine.guidance.todays_anatomy import constrained
from igrt_engine.guidance.uncertainty import Maps, require_finite
from igrt_engine.projection.transfers import downloaded


def assess(
    patient: PreparedPatient, today: Today, findings: tuple[Finding, ...], points_lps_mm: Array | None
) -> Guidance:
    cube, follows_tissue, exposure = patient.guided.cube, patient.volume_model.follows_tissue, today.couch.exposure
    maps, rigid, placement = constrained(patient, today, findings), today.estimate.rigid, today.estimate.placement
    volume = patient.volume_model.volume(today.views, today.estimate, maps.field)
    points = _waited_for(patient, maps, rigid, points_lps_mm if follows_tissue else None)
    couch, targets = today.couch.setup_error.inverse(), tuple(finding.target for finding in findings)
    target = next(iter(targets), None)
    turned = couch
    for each in today.markers:
        if target and target.basis is Basis.MARKERS and patient.targets[0] in each.targets:
            turned, _ = turned_with_markers(couch, each.match, patient.criteria.markers)
    return Guidance(
        couch=couch,
        couch_radius95_mm=today.couch.couch_radius95_mm,
        rotation_radius95_deg=today.couch.radius95_deg,
        region=summary_of(patient, today.couch),
        couch_on_target=couch_on_target(turned, target, placement, exposure.breath_hold),
        target=target,
        other_targets=targets[1:],
        points=points,
        anatomy=AnatomyOnDevice(rigid, cube.grid.binned(2), maps.field.field_mm, maps.radius95_mm, maps.field.squeeze),
        changes=today.changes,
        markers=tuple(each.match for each in today.markers),
        follows_tissue=follows_tissue,
        volume=volume,
        placement=placement,
        agreement=today.agreement,
        bone_agreement=today.couch.whole.on_bone,
        notes=tuple(notes_on(patient, today, targets)),
        geometry=exposure.geometry,
        model=patient.model,
        weights_sha256=patient.runtime.weights.sha256,
        backend=patient.backend,
        backend_reason=patient.backend_reason,
        timings_ms={},
    )


def _waited_for(patient: PreparedPatient, maps: Maps, rigid: Transform, points_lps_mm: Array | None) -> Located | None:
    """The points, once the device has finished the volume too. A fault or a time is then this result's own."""
    if points_lps_mm is None:
        require_finite(downloaded(maps.total)[0], patient.guided.runtime)
        return None
    locating = Locating.of(
        points_lps_mm, patient.guided.cube, maps.field.field_mm, maps.radius95_mm, patient.skeleton.device
    )
    total, found = downloaded(maps.total, locating.found)
    require_finite(total, patient.guided.runtime)
    return locating.located(found, rigid)
