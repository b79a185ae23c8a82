"""A result as DICOM objects, from what a record keeps."""

from collections.abc import Iterator

from pydicom.dataset import Dataset

from igrt_engine.domain import Exposure, Guidance, Patient, Volume
from igrt_engine.guidance import todays_ct
from igrt_engine.io.dicom_export import result_datasets
from igrt_engine.projection import coarsened, radiograph_mm


def dicom_datasets(
    patient: Patient, exposure: Exposure, result: Guidance, today: Volume | None = None
) -> Iterator[Dataset]:
    """Pass `today` if it is already at hand."""
    ct, as_planned = coarsened(patient.ct, 1.0), result.placement.lps_to_room()
    drrs_mm = [radiograph_mm(ct, one.imager, as_planned) for one in exposure.radiographs]
    return result_datasets(patient, exposure, result, today or todays_ct(patient, result, whole=True), drrs_mm)
