"""From what was measured to the result that is shown."""

from igrt_engine.domain import Basis, Guidance
from igrt_engine.geometry import Array
from igrt_engine.guidance.aim import couch_on_target
from igrt_engine.guidance.markers import turned_with_markers
from igrt_engine.guidance.notes import notes_on
from igrt_engine.guidance.prepared import PreparedPatient
from igrt_engine.guidance.region import summary_of
from igrt_engine.guidance.targets import Finding
from igrt_engine.guidance.today import Today
from igrt_engine.guidance.todays_anatomy import constrained


def assess(
    patient: PreparedPatient, today: Today, findings: tuple[Finding, ...], points_lps_mm: Array | None
) -> Guidance:
    estimate, radius_mm = constrained(patient, today, findings)
    anatomy, placement, exposure = patient.guided.anatomy(estimate, radius_mm), estimate.placement, today.couch.exposure
    couch, targets = today.couch.setup_error.inverse(), tuple(finding.target for finding in findings)
    target, follows_tissue = next(iter(targets), None), patient.volume_model.follows_tissue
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
        points=anatomy.locate(points_lps_mm) if follows_tissue and points_lps_mm is not None else None,
        anatomy=anatomy,
        changes=today.changes,
        markers=tuple(each.match for each in today.markers),
        follows_tissue=follows_tissue,
        volume=patient.volume_model.volume(today.views, estimate),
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
