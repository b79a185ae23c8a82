"""How a user starts the installed console: launchers, links on the path, and an entry in the menu.

The launchers never change. They read which release to start from one file, so replacing that file is the whole switch.
"""

import os
import subprocess
from pathlib import Path

COMMANDS = ("igrt", "igrt-console", "igrt-train")
WINDOWS = os.name == "nt"
UNSAFE = '"%&^!' if WINDOWS else '"%$`\\:\n'  # in a path, these mean something to a shell or a desktop entry

_SHELL = """\
#!/bin/sh
read -r number < "{prefix}/releases/current" || exit
release="{prefix}/releases/$number"
unset PYTHONPATH PYTHONHOME
[ -d "$release/libraries" ] && export LD_LIBRARY_PATH="$release/libraries${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
exec "$release/bin/{command}" "$@"
"""
_BATCH = """\
@echo off
setlocal
set /p number=<"%~dp0..\\releases\\current"
set PYTHONPATH=
set PYTHONHOME=
set PYTHONUTF8=1
"%~dp0..\\releases\\%number%\\Scripts\\{command}.exe" %*
"""
_ENTRY = """\
[Desktop Entry]
Type=Application
Name=IGRT console
Comment=Image guidance from two kV X-rays. Research software, not a medical device
Exec="{console}"
Icon={prefix}/icon.svg
Terminal=false
Categories=Science;MedicalSoftware;
StartupWMClass=igrt-console
Actions=demo;

[Desktop Action demo]
Name=Demo mode
Exec="{console}" --demo
"""
_SHORTCUT = (
    "$link = (New-Object -ComObject WScript.Shell).CreateShortcut($env:LINK); $link.TargetPath = $env:TARGET; "
    "$link.IconLocation = $env:ICON; $link.WorkingDirectory = $env:USERPROFILE; $link.WindowStyle = 7; $link.Save()"
)


def default_prefix() -> Path:
    programs = Path(os.environ["LOCALAPPDATA"], "Programs") if WINDOWS else Path.home() / ".local" / "opt"
    return programs / "igrt-console"


def launcher(prefix: Path, command: str) -> Path:
    return prefix / "bin" / (f"{command}.cmd" if WINDOWS else command)


def icon(prefix: Path) -> Path:
    return prefix / ("icon.ico" if WINDOWS else "icon.svg")


def menu_entry() -> Path:
    if WINDOWS:
        return Path(os.environ["APPDATA"], "Microsoft", "Windows", "Start Menu", "Programs", "IGRT console.lnk")
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "applications", "igrt-console.desktop")


def replace(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.chmod(mode)
    draft.replace(path)


def write_launchers(prefix: Path) -> None:
    script = _BATCH.replace("\n", "\r\n") if WINDOWS else _SHELL
    for command in COMMANDS:
        replace(launcher(prefix, command), script.format(prefix=prefix, command=command).encode(), 0o755)


def add_to_desktop(prefix: Path) -> None:
    console, entry = launcher(prefix, "igrt-console"), menu_entry()
    if WINDOWS:
        paths = {"LINK": str(entry), "TARGET": str(console), "ICON": str(icon(prefix))}
        subprocess.run(["powershell", "-NoProfile", "-Command", _SHORTCUT], env=os.environ | paths, check=True)
        return
    replace(entry, _ENTRY.format(console=console, prefix=prefix).encode())
    for link, target in _links(prefix).items():
        if not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
        elif link.resolve() != target:
            print(f"{link} is another program's and was left alone, so that name does not start this installation.")


def remove_from_desktop(prefix: Path) -> None:
    """Leaves what starts another installation, where that can be told."""
    entry = menu_entry()
    if entry.is_file() and (WINDOWS or bytes(icon(prefix)) in entry.read_bytes()):
        entry.unlink()
    for link, target in _links(prefix).items():
        if link.is_symlink() and link.resolve() == target:
            link.unlink()


def _links(prefix: Path) -> dict[Path, Path]:
    return {Path.home() / ".local" / "bin" / command: launcher(prefix, command) for command in COMMANDS}
