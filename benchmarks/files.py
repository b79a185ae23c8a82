"""Times reading a 512 x 512 x 300 DICOM series beside SimpleITK's series reader. Run: python benchmarks/files.py

The series is the demo patient, enlarged, with a scanner's noise. DCMTK, if installed, adds compressed copies.
"""

import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import SimpleITK as sitk
from inputs import enlarged_ct, write_plan

from igrt_engine import read_patient

COMPRESSORS = {"JPEG lossless": "dcmcjpeg", "JPEG-LS": "dcmcjpls"}


def seconds(work: Callable[..., object], *arguments: object, **keywords: object) -> str:
    start = time.perf_counter()
    work(*arguments, **keywords)
    return f"{time.perf_counter() - start:.2f} s"


def with_itk(folder: Path) -> sitk.Image:
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_plan(root / "uncompressed", enlarged_ct(512, 300, 1.1))
        for name, tool in COMPRESSORS.items():
            if shutil.which(tool):
                (root / name).mkdir()
                for path in (root / "uncompressed").iterdir():
                    subprocess.run([tool, path, root / name / path.name], check=True)
        for folder in sorted(root.iterdir()):
            ours = seconds(read_patient, folder, isocenter=(0, 0, 0))
            print("read", folder.name, ours, "SimpleITK", seconds(with_itk, folder), flush=True)


if __name__ == "__main__":
    main()
