"""Which wheels another machine needs, and what is in them.

`pip download --platform` picks files for the target but judges environment markers by the machine that it runs on, so a
Windows bundle would get Linux's dependencies. Here pip fetches single wheels, and the dependencies are followed for it.
"""

import re
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from email import message_from_bytes
from email.message import Message
from functools import cached_property
from pathlib import Path
from zipfile import ZipFile

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from installer.contents import GLIBC

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
_LICENCE = re.compile(r"\.dist-info/licenses/|(^|/)(licen[cs]e|copying|notice|copyright|credits|ofl)[^/]*$", re.I)
_CODE = (".py", ".pyi", ".pyc", ".h", ".so", ".pyd")


@dataclass(frozen=True)
class Target:
    system: str  # "linux" or "windows", on x86-64
    python: str

    @property
    def platform(self) -> str:
        return "win-amd64" if self.system == "windows" else "linux-x86_64"

    @property
    def tags(self) -> list[str]:
        if self.system == "windows":
            return ["win_amd64"]
        return [*(f"manylinux_2_{minor}_x86_64" for minor in range(GLIBC[1], 4, -1)), "manylinux2014_x86_64"]

    @property
    def markers(self) -> dict[str, str]:
        names = ("os_name", "sys_platform", "platform_system", "platform_machine")
        windows, linux = ("nt", "win32", "Windows", "AMD64"), ("posix", "linux", "Linux", "x86_64")
        versions = {"python_version": self.python, "python_full_version": f"{self.python}.0"}
        return dict(zip(names, windows if self.system == "windows" else linux)) | versions


@dataclass(frozen=True)
class Wheel:
    path: Path

    @cached_property
    def sizes(self) -> dict[str, int]:
        with ZipFile(self.path) as archive:
            return {entry.filename: entry.file_size for entry in archive.infolist() if not entry.is_dir()}

    @cached_property
    def metadata(self) -> Message:
        name = next(name for name in self.sizes if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        return message_from_bytes(self.read([name])[name])

    @property
    def name(self) -> str:
        return canonicalize_name(self.metadata["Name"])

    @property
    def version(self) -> str:
        return self.metadata["Version"]

    @property
    def licence(self) -> str:
        """As the publisher names it."""
        classified = [line.split(" :: ")[-1] for line in self.metadata.get_all("Classifier", []) if "License :" in line]
        stated = self.metadata["License-Expression"] or "; ".join(classified) or self.metadata["License"]
        return str(stated or "not named").strip().partition("\n")[0][:100]

    def licence_texts(self) -> dict[str, bytes]:
        return self.read(name for name in self.sizes if _LICENCE.search(name) and not name.endswith(_CODE))

    def read(self, names: Iterable[str]) -> dict[str, bytes]:
        with ZipFile(self.path) as archive:
            return {name: archive.read(name) for name in names}


def closure(
    wanted: Iterable[str], requires: Callable[[str], list[str]], markers: dict[str, str]
) -> dict[str, SpecifierSet]:
    """Every package that `wanted` needs where `markers` hold, with the versions that all its users allow."""
    allowed: dict[str, SpecifierSet] = {}
    waiting = [(line, "") for line in wanted]
    followed: set[tuple[str, str]] = set()
    while waiting:
        line, extra = waiting.pop()
        need = Requirement(line)
        if need.marker is None or need.marker.evaluate(markers | {"extra": extra}):
            name = canonicalize_name(need.name)
            allowed[name] = allowed.get(name, SpecifierSet()) & need.specifier
            for part in {(name, each) for each in ("", *need.extras)} - followed:
                followed.add(part)
                waiting += [(line, part[1]) for line in requires(name)]
    return allowed


def gather(wanted: list[str], target: Target, folder: Path, pins: Path, given: list[Path]) -> list[Wheel]:
    """Fills `folder` with just the wheels that `wanted` needs. Those there already, and `given`, come first."""
    download = [*PIP, "download", "--no-deps", "--only-binary=:all:", "--constraint", pins.name]
    download += [f"--dest={folder.resolve()}", f"--python-version={target.python}"]
    download += [f"--platform={tag}" for tag in target.tags]
    held: dict[str, Wheel] = {}
    asked: dict[str, SpecifierSet] = {}  # it only narrows, so a conflict ends in pip's error and not in a loop

    def requires(name: str) -> list[str]:
        return held[name].metadata.get_all("Requires-Dist", []) if name in held else []

    if given:  # through pip, which holds them to the pins and the target
        subprocess.run([*download, *map(str, given)], check=True, cwd=pins.parent)
    while True:
        held = {wheel.name: wheel for wheel in map(Wheel, folder.glob("*.whl"))}
        allowed = closure(wanted, requires, target.markers)
        lacking = [name for name in allowed if name not in held or not allowed[name].contains(held[name].version, True)]
        for name in held.keys() & lacking if lacking else held.keys() - allowed.keys():
            held[name].path.unlink()
        if not lacking:
            return [held[name] for name in sorted(allowed)]
        asked |= {name: asked.get(name, SpecifierSet()) & allowed[name] for name in lacking}
        print("Fetching", ", ".join(sorted(lacking)), flush=True)
        subprocess.run([*download, *(f"{name}{asked[name]}" for name in lacking)], check=True, cwd=pins.parent)
