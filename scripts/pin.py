"""python -m scripts.pin: write installer/pins.txt, the installed version of all that the project and tests need."""

import tomllib
from importlib import metadata

from packaging.version import Version

from installer.bootstrap import PINS, ROOT
from installer.wheels import closure

project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
wanted = [*project["dependencies"], *extras["dev"], *extras["tensorrt"]]
names = sorted(closure(wanted, lambda name: metadata.requires(name) or [], {}))
pins = (f"{name}=={Version(metadata.version(name)).public}\n" for name in names)
PINS.write_text("# Made by scripts/pin.py.\n" + "".join(pins))
