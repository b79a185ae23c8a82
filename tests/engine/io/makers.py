"""Small DICOM files, made without the product's own writer."""

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

FRAME, SERIES, STRUCTURES = "1.2.3.1", "1.2.3.2", "1.2.3.3"


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def save(path, sop_class, modality, pixels=None, syntax=uid.ExplicitVRLittleEndian, **values):
    """A value of None leaves the element out."""
    usual = {"SpecificCharacterSet": "ISO_IR 192", "PatientID": "P1", "PatientName": "Test^Patient"}
    usual |= {"SOPInstanceUID": uid.generate_uid(), "StudyInstanceUID": "1.2.3.0"}
    dataset = item(SOPClassUID=sop_class, Modality=modality)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian if syntax.is_compressed else syntax
    if pixels is not None:
        dataset.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
        if syntax.is_compressed:
            dataset.compress(syntax, generate_instance_uid=False)
    dataset.update({key: value for key, value in (usual | values).items() if value is not None})
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def phantom():
    """[6, 32, 40] HU in air, with no two voxels of the block alike."""
    hu = np.full((6, 32, 40), -1000, np.int16)
    hu[:, 8:20, 10:30] = np.arange(6 * 12 * 20).reshape(6, 12, 20)
    return hu


def ct(folder, series=SERIES, step=(0, 0, 3), hu=None, modality="CT", **values):
    """Origin (-40, -24, 100), 2 mm between columns and 1.5 between rows. Names do not sort into slice order."""
    hu, paths = phantom() if hu is None else hu, []
    for k, section in enumerate(hu):
        header = {
            "SOPInstanceUID": f"{series}.{k + 1}",
            "SeriesInstanceUID": series,
            "SeriesNumber": int(series[-1]),
            "InstanceNumber": len(hu) - k,
            "FrameOfReferenceUID": FRAME,
            "PatientPosition": "HFS",
            "ImagePositionPatient": (np.array([-40, -24, 100]) + k * np.array(step)).tolist(),
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "PixelSpacing": [1.5, 2],
            "RescaleIntercept": -1024,
            "RescaleSlope": 1,
        }
        path = folder / f"{series[-1]}-{(k * 5) % 7}-{k}"
        paths.append(save(path, uid.CTImageStorage, modality, (section + 1024).astype(np.uint16), **header | values))
    return paths


def enhanced_ct(path, slices, **values):
    """Those slices of `ct`, as the frames of one file. Each has an intercept of its own."""
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[item(PixelSpacing=[1.5, 2])],
    )
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[-40, -24, 100 + 3 * k])],
            PixelValueTransformationSequence=[item(RescaleIntercept=-1024 - k, RescaleSlope=1)],
        )
        for k in slices
    ]
    header = {"SeriesInstanceUID": SERIES, "FrameOfReferenceUID": FRAME, "PatientPosition": "HFS"}
    header |= {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": frames}
    pixels = np.array([phantom()[k] + 1024 + k for k in slices], np.uint16)
    return save(path, uid.EnhancedCTImageStorage, "CT", pixels, **header | values)


def square(x, y, z, half):
    return np.array(
        [[x - half, y - half, z], [x + half, y - half, z], [x + half, y + half, z], [x - half, y + half, z]]
    )


def structures(path, series=SERIES, frame=FRAME, kinds=("GTV", "ORGAN"), **values):
    """Tumour: 10 x 10 mm about (5, -2, 106) on three slices. Ring: 20 mm wide with a hole of 4 mm at x = 5."""
    rois = {
        "Tumour": [square(5, -2, z, 5) for z in (103, 106, 109)],
        "Ring é肺": [square(0, 0, 106, 10), square(5, 0, 106, 2)],
        "Empty": [],
    }
    images = [item(ReferencedSOPInstanceUID=f"{series}.{k + 1}") for k in range(6)]
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=series, ContourImageSequence=images)])
    header = {
        "SOPInstanceUID": STRUCTURES,
        "StructureSetLabel": "S1",
        "ReferencedFrameOfReferenceSequence": [item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])],
        "StructureSetROISequence": [
            item(ROINumber=n, ROIName=name, ReferencedFrameOfReferenceUID=frame) for n, name in enumerate(rois, 1)
        ],
        "ROIContourSequence": [
            item(
                ReferencedROINumber=n,
                ROIDisplayColor=[n, 2, 3],
                ContourSequence=[
                    item(ContourGeometricType="CLOSED_PLANAR", ContourData=points.ravel().tolist()) for points in roi
                ],
            )
            for n, roi in enumerate(rois.values(), 1)
        ],
        "RTROIObservationsSequence": [
            item(ReferencedROINumber=n, RTROIInterpretedType=kind) for n, kind in enumerate(kinds, 1)
        ],
    }
    return save(path, uid.RTStructureSetStorage, "RTSTRUCT", **header | values)


def plan(path, beams=(((5, -2, 106), 0),), position="HFS", structure_set=STRUCTURES, **values):
    """Each beam is an isocentre and a couch angle."""
    header = {
        "RTPlanLabel": path.stem,
        "FrameOfReferenceUID": FRAME,
        "ReferencedStructureSetSequence": [item(ReferencedSOPInstanceUID=structure_set)],
        "PatientSetupSequence": [item(PatientSetupNumber=1, PatientPosition=position)],
        "BeamSequence": [
            item(
                ReferencedPatientSetupNumber=1,
                ControlPointSequence=[item(IsocenterPosition=list(place), PatientSupportAngle=angle)],
            )
            for place, angle in beams
        ],
    }
    return save(path, uid.RTPlanStorage, "RTPLAN", **header | values)


def counts(seed=0, shape=(64, 64)):
    return np.random.default_rng(seed).integers(100, 60000, shape).astype(np.uint16)


def rt_image(path, gantry=45, pixels=None, **values):
    """A centred 430 mm panel of 64 x 64 pixels, like the presets'."""
    pitch = 430 / 64
    header = {
        "GantryAngle": gantry,
        "RadiationMachineSAD": 1000,
        "RTImageSID": 1500,
        "ImagePlanePixelSpacing": [pitch, pitch],
        "RTImagePosition": [-31.5 * pitch, 31.5 * pitch],
        "PixelIntensityRelationship": "LIN",
        "PixelIntensityRelationshipSign": 1,
        "PatientPosition": "HFS",
        "PatientSupportAngle": 0,
    }
    return save(
        path, uid.RTImageStorage, "RTIMAGE", counts(gantry or 0) if pixels is None else pixels, **header | values
    )
