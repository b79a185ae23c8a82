"""What an offline bundle says about itself, and the checksums that show it is whole."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

FORMAT = 1
MANIFEST, CHECKSUMS, LOCK, INSTALLER = "bundle.json", "SHA256SUMS", "requirements.txt", "install.pyz"
GLIBC = (2, 34)  # the oldest that Qt's wheels run on


class SetupError(Exception):
    """One line that says what is wrong and what to do."""


@dataclass(frozen=True)
class Manifest:
    version: str
    platform: str  # as sysconfig names it
    python: str
    pip: str  # the wheel that installs the others, since Debian's Python has no pip
    models: list[str]
    unpacked_bytes: int
    longest_name: int  # of a file in a wheel
    format: int = FORMAT


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def seal(bundle: Path, manifest: Manifest) -> None:
    """The manifest is listed last, so a list that was cut short is known by its absence."""
    files = [*sorted(path for path in bundle.rglob("*") if path.is_file()), bundle / MANIFEST]
    (bundle / MANIFEST).write_bytes(json.dumps(asdict(manifest), indent=1).encode())
    lines = (f"{digest(path)}  {path.relative_to(bundle).as_posix()}\n" for path in files)
    (bundle / CHECKSUMS).write_bytes("".join(lines).encode())


def read_manifest(bundle: Path) -> Manifest:
    try:
        return Manifest(**json.loads((bundle / MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        raise _damaged(bundle / MANIFEST) from None


def verify(bundle: Path) -> None:
    try:
        lines = (bundle / CHECKSUMS).read_text("utf-8").splitlines()
        listed = {name: checksum for checksum, name in (line.split("  ", 1) for line in lines)}
    except (OSError, ValueError):
        listed = {}
    if MANIFEST not in listed:
        raise _damaged(bundle / CHECKSUMS)
    for name, checksum in listed.items():
        if not (bundle / name).is_file() or digest(bundle / name) != checksum:
            raise _damaged(bundle / name)


def _damaged(path: Path) -> SetupError:
    return SetupError(f"{path} is missing or damaged; copy the whole bundle again")
