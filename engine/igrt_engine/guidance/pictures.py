"""A result as a full CT, and as projections."""

from functools import lru_cache

from igrt_engine.domain import Guidance, Patient, Volume
from igrt_engine.domain.volume import matter_corners_lps_mm
from igrt_engine.geometry import Array, Imager, Move
from igrt_engine.guidance.prepared import PreparedPatient
from igrt_engine.projection import radiograph_mm, resample


def todays_ct(patient: Patient, result: Guidance, *, whole: bool = False) -> Volume:
    """Today's HU as the patient lies, on an axial grid with the planning CT's voxels.

    A `whole` one has further voxels wherever the patient has shifted past those.
    """
    grid = patient.ct.grid.upright()
    if whole:
        grid = grid.grown_to(result.anatomy.rigid(matter_corners_lps_mm(patient.ct)))
    return resample(patient.ct, grid, result.anatomy) if result.follows_tissue else resample(result.volume, grid)


def drr(
    prepared: PreparedPatient, imager: Imager, result: Guidance | None = None, *, couch: Move | None = None
) -> Array:
    """Millimetres of water on the imager's pixels.

    Of the planning CT as planned; or lying where the correction `couch` would fetch it from; or of a `result`.
    """
    placement = prepared.patient.placement if result is None else result.placement
    if result is None or couch is not None:
        return radiograph_mm(prepared.bones.ct, imager, placement.lps_to_room((couch or Move()).inverse()))
    if not result.follows_tissue:
        return radiograph_mm(result.volume, imager, placement.lps_to_room(), endless=False)
    return radiograph_mm(_deformed(prepared.bones.ct, result), imager, placement.lps_to_room())


@lru_cache(maxsize=1)
def _deformed(ct: Volume, result: Guidance) -> Volume:
    return resample(ct, ct.grid.moved(result.anatomy.rigid), result.anatomy)
