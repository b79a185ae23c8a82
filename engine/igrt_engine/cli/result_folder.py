"""The files of one result. `result.json` goes first and comes last, so it vouches for the others."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from igrt_engine.cli.running import UNUSABLE_INPUT
from igrt_engine.errors import InputError

RESULT, VOLUME, OVERVIEW, DICOM = "result.json", "volume.nii.gz", "overview.png", "dicom"
DICOM_FILES = "igrt-*.dcm"


class ResultCommand(TyperCommand):
    """A command line that cannot be parsed withdraws the earlier result too."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = [part for word in args for part in (word.split("=", 1) if word.startswith("--") else [word])]
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # typer does not export the class of its usage errors
            if getattr(error, "exit_code", None) != UNUSABLE_INPUT:
                raise
            cause = error.format_message().rstrip(".")  # type: ignore[attr-defined]
        if out := dict(pairwise(words)).get("--out"):
            withdraw_result(Path(out), [Path(word) for word in words if word != out])
        raise InputError(f"{cause}; see igrt {self.name} --help")


def withdraw_result(out: Path, inputs: Iterable[Path] = ()) -> None:
    """Before a run. Where there is no earlier result, nothing is touched until there is a new one."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: it is a file; give --out a folder")
    given = {path.resolve() for path in inputs}
    ours = [*_files(out), *([out / DICOM] if any((out / DICOM).glob(DICOM_FILES)) else [])]
    if clash := next((path for path in ours if path.resolve() in given), None):
        if (out / RESULT).resolve() not in given:
            (out / RESULT).unlink(missing_ok=True)
        raise InputError(f"{clash}: the result would replace this input; give --out another folder")
    if (out / RESULT).exists():
        remove_result(out)


def remove_result(out: Path) -> None:
    files = _files(out)
    for path in files:
        path.unlink(missing_ok=True)
    if files[-1].suffix == ".dcm":
        with suppress(OSError):  # it stays if the user keeps files there too
            (out / DICOM).rmdir()


def _files(out: Path) -> list[Path]:
    return [out / RESULT, out / VOLUME, out / OVERVIEW, *(out / DICOM).glob(DICOM_FILES)]
