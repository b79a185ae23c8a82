"""Install, upgrade or uninstall the IGRT console for this account. Patient data is never touched."""

# A release is built and tried in a folder of its own, PREFIX/releases/N, before PREFIX/releases/current names it.

from __future__ import annotations  # so that an older Python gets as far as being told which one is needed

import argparse
import ctypes.util
import os
import platform
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from installer import bootstrap, desktop
from installer.contents import GLIBC, INSTALLER, LOCK, Manifest, SetupError, read_manifest, verify

MARK = "igrt-console.lock"  # shows that a folder is an installation, and is locked while that changes
SITE = "Lib/site-packages" if desktop.WINDOWS else "lib/*/site-packages"
WINDOWS_PATH_LIMIT = 259
SPARE_BYTES = 500_000_000  # for compiled code, engines and TensorRT


def install(bundle: Path, prefix: Path, tensorrt: Path | None = None) -> None:
    manifest = read_manifest(bundle)
    require_machine(manifest)
    require_place(prefix, manifest)
    if tensorrt and not any(tensorrt.glob("*tensorrt*.whl")):
        raise SetupError(f"{tensorrt} holds no TensorRT wheel; name the folder that holds the .whl files")
    print("Checking the bundle", flush=True)
    verify(bundle)
    with locked(prefix):
        previous = current_release(prefix)
        release = prefix / "releases" / str(int(previous.name) + 1 if previous else 1)
        if previous and not tensorrt and (previous / "tensorrt").is_dir():
            tensorrt = previous / "tensorrt"
        try:
            shutil.rmtree(release, ignore_errors=True)  # what a power cut left
            unpack(bundle, manifest, release)
            if tensorrt:
                add_tensorrt(bundle, manifest, release, tensorrt)
            lacking = provide_libraries(bundle, release)
            rehearse(release, window=not set(lacking) & set(bootstrap.WINDOW_LIBRARIES.values()))
            switch(bundle, prefix, release)
        except BaseException:
            if current_release(prefix) != release:
                shutil.rmtree(release, ignore_errors=True)
            raise
        for old in set(release.parent.glob("[0-9]*")) - {release, previous}:  # an open console may be using `previous`
            shutil.rmtree(old, ignore_errors=True)
        try:
            desktop.add_to_desktop(prefix)
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"The menu entry or the links could not be made: {error}")
    print(f"\nIGRT console {manifest.version} is installed. Its commands are in {prefix / 'bin'}.")
    if previous:
        print("A console that is open goes on with the earlier release until it is closed.")
    if lacking:
        loss = "the window cannot open" if set(lacking) - set(bootstrap.THREAD_LIBRARIES.values()) else "it is slower"
        print(f"SYSTEM PACKAGES ARE MISSING, and until they are added {loss}.", bootstrap.how_to_install(lacking))


def require_machine(manifest: Manifest) -> None:
    here = sysconfig.get_platform(), f"{sys.version_info.major}.{sys.version_info.minor}"
    if here != (manifest.platform, manifest.python):
        raise SetupError(
            f"this bundle is for {manifest.platform} with Python {manifest.python}, not {here[0]} with Python "
            f"{here[1]}; start it with that Python, or build a bundle for this one"
        )
    if sys.platform == "linux" and tuple(map(int, (platform.libc_ver()[1] or "0").split(".")[:2])) < GLIBC:
        raise SetupError(f"Qt needs glibc {GLIBC[0]}.{GLIBC[1]} or later; use Debian 12, Ubuntu 22.04 or a newer Linux")


def require_place(prefix: Path, manifest: Manifest) -> None:
    elsewhere = "name another folder with --prefix"
    if unsafe := set(str(prefix)) & set(desktop.UNSAFE):
        raise SetupError(f"{prefix} has {min(unsafe)!r} in it, which a launcher cannot hold; {elsewhere}")
    longest = len(f"{prefix}/releases/999/{SITE}/") + manifest.longest_name
    if desktop.WINDOWS and longest > WINDOWS_PATH_LIMIT:
        raise SetupError(f"{prefix} is {longest - WINDOWS_PATH_LIMIT} characters too long for Windows; {elsewhere}")
    if prefix.exists() and not (prefix / MARK).exists() and (prefix.is_file() or any(prefix.iterdir())):
        raise SetupError(f"{prefix} holds something other than the console; {elsewhere}")
    free = shutil.disk_usage(next(folder for folder in (prefix, *prefix.parents) if folder.exists())).free
    if free < (needed := manifest.unpacked_bytes + SPARE_BYTES):
        raise SetupError(f"{prefix} needs {needed / 1e9:.1f} GB and has {free / 1e9:.1f}; make room, or {elsewhere}")


@contextmanager
def locked(prefix: Path) -> Iterator[None]:
    """SQLite's lock works on both systems and ends with the process. A folder left with no release is cleared."""
    prefix.mkdir(parents=True, exist_ok=True)
    (prefix / MARK).touch()
    with closing(sqlite3.connect(prefix / MARK, timeout=0)) as lock:
        try:
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise SetupError(f"another installer is at work in {prefix}; let it finish") from None
        try:
            yield
        finally:
            if not current_release(prefix):
                lock.close()
                clear(prefix)


def current_release(prefix: Path) -> Path | None:
    current = prefix / "releases" / "current"
    return current.with_name(current.read_text("utf-8").strip()) if current.exists() else None


def run(what: str, release: Path, program: str, *arguments: str | Path, **variables: str) -> str:
    """What one of a release's programs prints, when run apart from this account's Python, pip and display settings."""
    print(what, flush=True)
    foreign = ("PYTHON", "PIP_", "QT_", "DISPLAY", "WAYLAND_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    environment |= {"PIP_CONFIG_FILE": os.devnull, "PYTHONUTF8": "1", **variables}
    command = [release / bootstrap.BIN / program, *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        print(done.stdout + done.stderr, file=sys.stderr)
        raise SetupError(f"{what[0].lower()}{what[1:]} failed with status {done.returncode}")
    return done.stdout.rstrip()


def pip(what: str, release: Path, bundle: Path, manifest: Manifest, *arguments: str | Path) -> None:
    program = bundle / "wheels" / manifest.pip / "pip"
    run(what, release, "python", program, "--disable-pip-version-check", "--no-cache-dir", *arguments)


def only_from(folder: Path) -> list[str]:
    options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--no-warn-script-location", "--only-binary=:all:"]
    return ["install", *options, f"--find-links={folder}"]


def unpack(bundle: Path, manifest: Manifest, release: Path) -> None:
    bootstrap.create_venv(release, with_pip=False)
    locked_wheels = *only_from(bundle / "wheels"), "--require-hashes", f"--requirement={bundle / LOCK}"
    pip(f"Installing into {release}", release, bundle, manifest, *locked_wheels)
    shutil.copytree(bundle / "licences", release / "licences", copy_function=shutil.copyfile)
    (release / "licences").chmod(0o755)  # a read-only bundle must not leave a folder that cannot be emptied


def add_tensorrt(bundle: Path, manifest: Manifest, release: Path, wheels: Path) -> None:
    """The wheels are kept for the next upgrade. They are asked for by name, so none replaces a locked one."""
    (kept := release / "tensorrt").mkdir()
    for wheel in wheels.glob("*.whl"):
        shutil.copyfile(wheel, kept / wheel.name)
    names = sorted({wheel.name.split("-")[0] for wheel in kept.iterdir()})
    pip("Installing TensorRT", release, bundle, manifest, *only_from(kept), *names)
    pip("Checking that TensorRT has all it needs", release, bundle, manifest, "check")
    for model in manifest.models:
        build = "build-trt", "--model", model, "--out", release / "engines"
        verdict = run(f"Building the {model} engine", release, "igrt", *build).splitlines()[-1]
        print(f"  {verdict}")


def provide_libraries(bundle: Path, release: Path) -> list[str]:
    """Gives the release the carried libraries that this PC lacks. Returns the system packages still missing."""
    needed = bootstrap.THREAD_LIBRARIES | bootstrap.WINDOW_LIBRARIES
    for library in bundle.glob("libraries/lib*.so.*"):
        name = library.name.removeprefix("lib").partition(".so")[0]
        needed.pop(name, None)
        if not ctypes.util.find_library(name):
            (release / "libraries").mkdir(exist_ok=True)
            shutil.copyfile(library, release / "libraries" / library.name)
    return bootstrap.missing_packages(needed, {})


def rehearse(release: Path, window: bool) -> None:
    """Shows that the release works here, and compiles its kernels now and not with a patient on the couch."""
    with tempfile.TemporaryDirectory(dir=release, ignore_cleanup_errors=True) as scratch:
        apart = {"IGRT_DATA_DIR": str(Path(scratch, "data"))}
        run("Guiding the demo patient", release, "igrt", "demo", "--dicom", "--out", Path(scratch, "demo"), **apart)
        if window:
            for plugin in release.glob(f"{SITE}/PySide6/Qt/plugins/platforms/libqxcb.so"):
                load = "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", plugin  # the trial below uses no screen
                run("Loading Qt's X11 libraries", release, "python", *load, LD_LIBRARY_PATH=str(release / "libraries"))
            picture = Path(scratch, "console.png")
            run("Trying the console", release, "igrt-console", "--demo", "--screenshot", picture, **apart)
    print(run("Looking at this machine", release, "igrt", "doctor"))


def switch(bundle: Path, prefix: Path, release: Path) -> None:
    desktop.write_launchers(prefix)
    icon = next(release.glob(f"{SITE}/igrt_assets/{desktop.icon(prefix).name}"))
    desktop.replace(desktop.icon(prefix), icon.read_bytes())
    desktop.replace(prefix / INSTALLER, (bundle / INSTALLER).read_bytes())
    if hasattr(os, "sync"):
        os.sync()
    desktop.replace(release.with_name("current"), f"{release.name}{os.linesep}".encode())


def uninstall(prefix: Path) -> None:
    if not (prefix / MARK).exists():
        raise SetupError(f"the console is not installed in {prefix}; name its folder with --prefix")
    with locked(prefix):
        desktop.remove_from_desktop(prefix)
        (prefix / "releases" / "current").unlink(missing_ok=True)
    print(f"The console was removed from {prefix}. Patients, records, rooms and settings are where they were.")


def clear(prefix: Path) -> None:
    """Removes what the installer made, by name, so that anything else in the folder stays."""
    if (prefix / "releases").exists():
        shutil.rmtree(prefix / "releases")
    launchers = [desktop.launcher(prefix, command) for command in desktop.COMMANDS]
    for path in (*launchers, desktop.icon(prefix), prefix / INSTALLER, prefix / MARK):
        path.unlink(missing_ok=True)
    for folder in (prefix / "bin", prefix):
        with suppress(OSError):
            folder.rmdir()


def main() -> None:
    here = Path(sys.argv[0]).resolve().parent
    parser = argparse.ArgumentParser(INSTALLER, description=__doc__)
    usual = here if (here / MARK).exists() else desktop.default_prefix()
    parser.add_argument("--prefix", type=Path, default=usual, metavar="DIR", help="where it is (default: %(default)s)")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--tensorrt", type=Path, metavar="DIR", help="your TensorRT wheels; engines are built now")
    either.add_argument("--uninstall", action="store_true", help="remove the program and keep the data")
    options = parser.parse_args()
    prefix = options.prefix.expanduser().resolve()
    try:
        uninstall(prefix) if options.uninstall else install(here, prefix, options.tensorrt)
    except (SetupError, OSError, KeyboardInterrupt) as error:
        state = "\nThe release that was installed is still in use." if current_release(prefix) else ""
        sys.exit(f"Stopped: {str(error) or 'interrupted'}.{state}")
