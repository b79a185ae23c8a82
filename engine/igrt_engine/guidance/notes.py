"""What limits a result, in sentences."""

from collections.abc import Iterator

from igrt_engine.domain import Target
from igrt_engine.domain.result import notes_on_targets
from igrt_engine.guidance.markers import marker_notes
from igrt_engine.guidance.plausibility import views_disagree
from igrt_engine.guidance.prepared import PreparedPatient
from igrt_engine.guidance.today import Today

GEOMETRY_TAKEN_AS_EXACT = "The radii take the imagers' geometry as exact, since no calibration says how good it is."


def notes_on(patient: PreparedPatient, today: Today, targets: tuple[Target, ...]) -> Iterator[str]:
    """The gravest first."""
    exposure, apart_mm, criteria = today.couch.exposure, today.couch.whole.views_apart_mm, patient.criteria
    yield from (change.in_words for change in today.changes)
    yield from marker_notes(patient, today.markers, today.couch.setup_error.inverse())
    if len(exposure.radiographs) == 1:
        yield "One imager only: depth along its beam comes from magnification, so every radius is wider."
    if (
        apart_mm > criteria.match.noted_views_apart_mm
        and today.couch.whole.on_bone_apart > criteria.match.least_on_bone_apart
    ):
        yield f"{views_disagree(apart_mm, exposure, criteria.match)} The radii allow for it."
    yield from notes_on_targets(targets)
    if not patient.volume_model.follows_tissue:
        yield "This model makes a volume from the X-rays alone. It locates no target; the couch is on bone."
    elif min(today.agreement) < criteria.tissue.poor_agreement:
        yield "The soft tissue has changed more than a deformation explains, so it mostly follows the bones."
    if exposure.geometry_radius95_mm is None:
        yield GEOMETRY_TAKEN_AS_EXACT
    if not all(each.patient_id for each in exposure.radiographs):
        yield "An X-ray carries no patient ID, so identity rests on the match alone."
    elif not patient.patient.identity.patient_id:
        yield "The planning CT carries no patient ID, so identity rests on the match alone."
