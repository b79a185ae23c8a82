import os
from zipfile import ZipFile

import pytest


@pytest.fixture(scope="session")
def make_wheel():
    def make(folder, name, version, requires=(), files=None, scripts=(), tag="py3-none-any"):
        stem = f"{name.replace('-', '_')}-{version}"
        about = [f"Metadata-Version: 2.4\nName: {name}\nVersion: {version}\nLicense-Expression: MIT"]
        content = {
            f"{stem}.dist-info/METADATA": "\n".join(about + [f"Requires-Dist: {line}" for line in requires]),
            f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
            f"{stem}.dist-info/entry_points.txt": "\n".join(["[console_scripts]", *scripts]),
            f"{stem}.dist-info/RECORD": "",
        }
        folder.mkdir(parents=True, exist_ok=True)
        with ZipFile(folder / f"{stem}-{tag}.whl", "w") as archive:
            for path, text in (content | (files or {})).items():
                archive.writestr(path, text)
        return folder / f"{stem}-{tag}.whl"

    return make


@pytest.fixture(scope="session")
def pip_reads():
    """The settings under which pip sees one folder and no index."""

    def only(patch, folder):
        for name in [name for name in os.environ if name.startswith("PIP_")]:
            patch.delenv(name)
        for name, value in {"CONFIG_FILE": os.devnull, "NO_INDEX": "1", "FIND_LINKS": folder.as_uri()}.items():
            patch.setenv(f"PIP_{name}", value)

    return only
