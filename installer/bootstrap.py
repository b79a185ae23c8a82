"""Set up this checkout from nothing, then run the demo or the tests. It needs only Python 3.11 or newer.

python3 installer/bootstrap.py demo [OPTIONS]   the console in demo mode; with no display, a result and a picture
python3 installer/bootstrap.py test [OPTIONS]   the tests, in two processes; options go to pytest
python3 installer/bootstrap.py bundle --help    an installer for a PC with no network
"""

import ctypes.util
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
BIN = "Scripts" if os.name == "nt" else "bin"
PROGRAMS = ENVIRONMENT / BIN
PINS = ROOT / "installer" / "pins.txt"

# Debian packages, each by a library or program that shows it is there.
THREAD_LIBRARIES = {"gomp": "libgomp1"}
WINDOW_LIBRARIES = {
    "GL": "libgl1",
    "GLX_mesa": "libglx-mesa0",
    "EGL": "libegl1",
    "glib-2.0": "libglib2.0-0",
    "dbus-1": "libdbus-1-3",
    "fontconfig": "fontconfig",
    "xkbcommon-x11": "libxkbcommon-x11-0",
    "xcb-cursor": "libxcb-cursor0",
    "xcb-icccm": "libxcb-icccm4",
    "xcb-keysyms": "libxcb-keysyms1",
    "xcb-shape": "libxcb-shape0",
}
TEST_PROGRAMS = {
    "Xvfb": "xvfb",
    "xauth": "xauth",
    "g++": "g++",
    "storescu": "dcmtk",
    "dciodvfy": "dicom3tools",
    "Orthanc": "orthanc",
    "pdftotext": "poppler-utils",
}


def missing_packages(libraries: dict[str, str], programs: dict[str, str]) -> list[str]:
    if sys.platform != "linux":
        return []
    path = os.environ.get("PATH", "") + os.pathsep + "/usr/sbin"
    return [package for name, package in libraries.items() if not ctypes.util.find_library(name)] + [
        package for name, package in programs.items() if not shutil.which(name, path=path)
    ]


def how_to_install(packages: list[str]) -> str:
    return "On Debian or Ubuntu, run:\n  sudo apt-get install " + " ".join(packages)


def provide(packages: list[str]) -> bool:
    """Install them if we may; otherwise say how."""
    if not packages:
        return True
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        print("Some system packages are missing.", how_to_install(packages))
        return False
    if "orthanc" in packages and Path("/run/systemd/system").is_dir():
        print("Masking the orthanc service, which would listen on the network. The tests start their own.")
        subprocess.run(["systemctl", "mask", "orthanc"], check=True)
    quiet = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    subprocess.run(["apt-get", "update", "-qq"], check=True)
    subprocess.run(["apt-get", "install", "-y", "-qq", "--no-install-recommends", *packages], check=True, env=quiet)
    return True


def create_venv(folder: Path, *, with_pip: bool) -> None:
    venv.create(folder, with_pip=with_pip, symlinks=os.name != "nt")


def make_environment(extras: str, torch: tuple[str, ...] = (), tensorrt: tuple[str, ...] = ()) -> None:
    """Does nothing when all is as it was last time. `torch` and `tensorrt` are pip's arguments for a GPU."""
    stated = PINS.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)
    wanted = hashlib.sha256(stated + " ".join(torch + tensorrt).encode()).hexdigest()
    stamp = ENVIRONMENT / f"ready{extras}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {ENVIRONMENT}. The first time takes a few minutes.", flush=True)
    if not shutil.which("pip", path=PROGRAMS):
        if not importlib.util.find_spec("ensurepip") and not provide([f"python3.{sys.version_info.minor}-venv"]):
            sys.exit(1)
        create_venv(ENVIRONMENT, with_pip=True)
    pip = [str(PROGRAMS / "python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    pip += ["--constraint", str(PINS)]
    for what, arguments in (("The GPU's torch", torch), ("TensorRT", tensorrt)):
        if arguments and subprocess.run([*pip, *arguments]).returncode:
            print(f"{what} could not be installed, so the console goes without. To try again, delete {stamp}.")
    subprocess.run([*pip, "--editable", f".{extras}"], check=True, cwd=ROOT)
    stamp.write_text(wanted)


def for_the_gpu() -> tuple[tuple[str, ...], ...]:
    sys.path.insert(0, str(ROOT))  # this file is run as a script
    from installer import nvidia

    if not (card := nvidia.find_card()):
        return ()
    pins = dict(line.split("==") for line in PINS.read_text().splitlines() if "==" in line)
    choice = nvidia.choose(card, sys.platform, pins)
    print(choice.note, flush=True)
    return choice.torch, choice.tensorrt


def has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def demo(options: list[str]) -> int:
    provide(missing_packages(THREAD_LIBRARIES, {}))
    window = has_display() and provide(missing_packages(WINDOW_LIBRARIES, {}))
    make_environment("", *for_the_gpu())
    command = [str(PROGRAMS / "igrt-console"), "--demo"] if window else [str(PROGRAMS / "igrt"), "demo"]
    return subprocess.run([*command, *options]).returncode


def test(options: list[str]) -> int:
    if not provide(missing_packages(THREAD_LIBRARIES | WINDOW_LIBRARIES, TEST_PROGRAMS)):
        return 1
    make_environment("[dev,tensorrt]")
    in_two = ["--numprocesses=2", "--dist=loadfile", "--no-loadscope-reorder"]  # neighbouring files share patients
    return subprocess.run([str(PROGRAMS / "python"), "-m", "pytest", *in_two, *options], cwd=ROOT).returncode


def bundle(options: list[str]) -> int:
    make_environment("")
    command = [str(PROGRAMS / "python"), "-m", "installer.bundle", *options]
    return subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}).returncode


def main(arguments: list[str]) -> int:
    job = {"demo": demo, "test": test, "bundle": bundle}.get(arguments[0] if arguments else "")
    if job is None or sys.version_info < (3, 11):
        print(__doc__, file=sys.stderr)
        return 2
    try:
        return job(arguments[1:])
    except subprocess.CalledProcessError as error:
        print("Set-up stopped, because this failed:", *error.cmd, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
