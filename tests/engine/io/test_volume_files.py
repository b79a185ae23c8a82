from itertools import permutations, product

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from igrt_engine.domain import Volume
from igrt_engine.errors import InputError
from igrt_engine.geometry import Grid
from igrt_engine.io.ct_checks import as_planning_ct
from igrt_engine.io.volume_files import read_volume, write_volume
from tests.engine.io.makers import phantom

SUFFIXES = [".nii", ".nii.gz", ".mha", ".nrrd"]


def written(path, hu=None, direction=None, spacing=(2, 1.5, 3), compressed=False):
    image = sitk.GetImageFromArray(phantom() if hu is None else hu, isVector=False)
    if image.GetDimension() == 3:
        image.SetSpacing(spacing)
        image.SetOrigin((-40, -24, 100))
    if direction is not None:
        image.SetDirection(np.ravel(direction).tolist())
    sitk.WriteImage(image, path, compressed)
    return image


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_voxel_is_where_itk_has_it(tmp_path, suffix):
    cos, sin = np.cos(0.2), np.sin(0.2)
    image = written(tmp_path / f"ct{suffix}", direction=[[0, sin, -cos], [0, cos, sin], [1, 0, 0]])
    ct = read_volume(tmp_path / f"ct{suffix}")
    assert ct.hu.shape == (40, 32, 6) and (np.diag(ct.grid.index_to_lps) > 0).all()
    for z, y, x in np.argwhere(ct.hu > -1000)[::97].tolist():
        assert image[image.TransformPhysicalPointToIndex(ct.grid.to_lps([x, y, z]).tolist())] == ct.hu[z, y, x]


def test_all_48_axis_orders_give_the_same_volume():
    hu = phantom()
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        stored = hu.T[:: signs[0], :: signs[1], :: signs[2]].transpose(order).T
        matrix = np.eye(4)
        matrix[:3, :3] = np.diag(np.multiply([2, 1.5, 3], signs))[:, order]
        matrix[:3, 3] = np.where(np.array(signs) < 0, [78, 46.5, 15], 0)
        ct = as_planning_ct(stored, Grid(stored.shape, matrix), "ct")
        assert np.array_equal(ct.hu, hu) and np.array_equal(ct.grid.index_to_lps, np.diag([2, 1.5, 3, 1]))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_itk_reads_what_we_write(tmp_path, suffix):
    write_volume(tmp_path / f"ct{suffix}", Volume(phantom(), Grid.axial((6, 32, 40), (-40, -24, 100), (2, 1.5, 3))))
    image = sitk.ReadImage(tmp_path / f"ct{suffix}")
    assert image.TransformIndexToPhysicalPoint((11, 9, 2)) == (-18, -10.5, 106)
    assert np.array_equal(sitk.GetArrayFromImage(image), phantom())


def test_nifti_shear_scaling_and_metres(tmp_path):
    ras_m = np.array([[-0.002, 0, 0, 0], [0, -0.002, -0.001, 0], [0, 0, 0.003, 0.1], [0, 0, 0, 1]])
    image = nibabel.Nifti1Image((phantom().T + 1000) * 2, ras_m)
    image.header.set_slope_inter(0.5, -1000)
    image.header.set_xyzt_units("meter")
    nibabel.save(image, tmp_path / "ct.nii")
    ct = read_volume(tmp_path / "ct.nii")
    assert np.array_equal(ct.hu, phantom()) and ct.grid.to_lps([1, 1, 2]) == pytest.approx([2, 4, 106])


def test_stored_values_with_padding_do_not_pass_for_hu(tmp_path):
    stored = np.where(phantom() > -1000, 1064, 24).astype(np.int16)
    stored[:, :2], stored[:, 8, 12] = -2000, 700
    written(tmp_path / "ct.nii", stored)
    with pytest.raises(InputError, match=r"ct\.nii: its tissue is near 1000"):
        read_volume(tmp_path / "ct.nii")


def test_a_box_far_larger_than_any_scan_is_refused(tmp_path):
    written(tmp_path / "ct.nii", np.full((70, 70, 70), -1000, np.int16), spacing=(20, 20, 20))
    with pytest.raises(InputError, match=r"2\.7 m³ is past the limit"):
        read_volume(tmp_path / "ct.nii")


def test_padding_becomes_air(tmp_path):
    hu = phantom()
    hu[0, 0, :2] = -3024, -1024
    written(tmp_path / "ct.nii", hu)
    assert read_volume(tmp_path / "ct.nii").hu[0, 0, :2].tolist() == [-1000, -1024]


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kept", [0.02, 0.8])
def test_a_truncated_file_is_an_error_and_nothing_else_is_printed(tmp_path, capfd, suffix, compressed, kept):
    path = tmp_path / f"ct{suffix}"
    written(path, compressed=compressed)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match=f"ct{suffix}: damaged or truncated"):
        read_volume(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha"])
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hu": np.where(phantom() == 7, np.nan, phantom()).astype(np.float32)}, "NaN"),
        ({"hu": phantom() + 1000}, "not Hounsfield"),
        ({"hu": phantom()[0]}, "not one 3D volume"),
        ({"hu": np.stack([phantom()] * 2)}, "not one 3D volume"),
        ({"hu": phantom()[:2]}, "at least 4 slices"),
        ({"spacing": (0.002, 0.002, 0.003)}, "outside 0.05 to 20 mm"),
    ],
)
def test_unusable_volumes(tmp_path, suffix, changes, cause):
    written(tmp_path / f"ct{suffix}", **changes)
    with pytest.raises(InputError, match=f"ct{suffix}: .*{cause}"):
        read_volume(tmp_path / f"ct{suffix}")


@pytest.mark.parametrize(("size", "cause"), [("2000 2000 2000", "voxels is past the limit"), ("9 9 3000", "a side of")])
def test_limits_are_checked_before_voxels_are_read(tmp_path, size, cause):
    header = f"ObjectType = Image\nNDims = 3\nDimSize = {size}\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    (tmp_path / "ct.mha").write_text(header)
    with pytest.raises(InputError, match=cause):
        read_volume(tmp_path / "ct.mha")


def test_an_orientation_is_never_assumed(tmp_path):
    nibabel.save(nibabel.Nifti1Image(phantom().T, None), tmp_path / "ct.nii")
    header = b"NRRD0004\ntype: short\ndimension: 3\nsizes: 40 32 6\nendian: little\nencoding: raw\n\n"
    (tmp_path / "ct.nrrd").write_bytes(header + phantom().tobytes())
    for name in ("ct.nii", "ct.nrrd"):
        with pytest.raises(InputError, match="states no orientation"):
            read_volume(tmp_path / name)
