"""Build the folder that installs the console on a PC with no network. docs/install.md describes it."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import zipapp
from pathlib import Path

from installer.bootstrap import PINS, ROOT
from installer.contents import CHECKSUMS, INSTALLER, LOCK, Manifest, SetupError, digest, seal
from installer.wheels import PIP, Target, Wheel, gather

PRODUCT = "igrt-console"
# With pip come the packages that building engines needs, apart from TensorRT, which may not be passed on.
WANTED = [PRODUCT, "pip==26.3.1", "onnx", "onnxscript"]
# Qt needs these, many desktops lack them, and a user with no root and no network cannot get them.
CARRIED = ("cursor0", "icccm4", "image0", "keysyms1", "render0", "render-util0", "shape0", "util1")  # each libxcb-
COMMON_LICENCES = Path("/usr/share/common-licenses")


def build(out: Path, target: Target, torch: Path | None = None) -> None:
    """`out` appears whole or not at all."""
    if out.exists():
        raise SetupError(f"{out} exists already; remove it, or name another folder with --out")
    if torch and not (torch.is_file() and torch.match("torch-*.whl")):
        raise SetupError(f"{torch} is not a wheel of torch; give --torch a file named torch-....whl")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=out.parent) as scratch:
        bundle = Path(scratch).resolve() / "bundle"
        folder = bundle / "wheels"
        folder.mkdir(parents=True)
        build_product(folder)
        given = [torch.resolve()] if torch else []
        wheels = {wheel.name: wheel for wheel in gather(WANTED, target, folder, PINS, given)}
        locked = [wheel for wheel in wheels.values() if wheel.name != "pip"]
        lines = (f"{wheel.name}=={wheel.version} --hash=sha256:{digest(wheel.path)}\n" for wheel in locked)
        (bundle / LOCK).write_text("".join(lines), "utf-8")
        write_licences(bundle / "licences", list(wheels.values()))
        if target.system == "linux":
            carry_libraries(bundle, Path(scratch) / "debs")
        write_installer(bundle / INSTALLER, Path(scratch) / "program", target)
        shutil.copyfile(ROOT / "docs" / "install.md", bundle / "README.md")
        names = [name for wheel in locked for name in wheel.sizes]
        manifest = Manifest(
            version=wheels[PRODUCT].version,
            platform=target.platform,
            python=target.python,
            pip=wheels["pip"].path.name,
            models=sorted(Path(name).stem for name in wheels[PRODUCT].sizes if name.endswith(".safetensors")),
            unpacked_bytes=sum(sum(wheel.sizes.values()) for wheel in locked),
            longest_name=max(map(len, names)),
        )
        seal(bundle, manifest)
        print(describe_torch(wheels["torch"]))
        bundle.rename(out)
    size_gb = sum(path.stat().st_size for path in out.rglob("*")) / 1e9
    print(f"{out}: {len(wheels)} wheels, {size_gb:.2f} GB, for {target.system} with Python {target.python}")
    print(f"The SHA-256 of its {CHECKSUMS} is {digest(out / CHECKSUMS)}")


def build_product(folder: Path) -> None:
    subprocess.run([*PIP, "wheel", "--no-deps", f"--wheel-dir={folder}", str(ROOT)], check=True)


def describe_torch(torch: Wheel) -> str:
    source = torch.read(["torch/version.py"])["torch/version.py"].decode()
    if cuda := re.search(r"^cuda\b.*= ['\"]([\d.]+)", source, re.MULTILINE):
        return f"Its torch {torch.version} is built for CUDA {cuda[1]}, and also runs with no GPU."
    return f"Its torch {torch.version} CANNOT USE A GPU. For a PC that has one, give a CUDA build with --torch."


def write_licences(folder: Path, wheels: list[Wheel]) -> None:
    """One file for each wheel, since their own paths are too long for Windows."""
    folder.mkdir()
    index = []
    for wheel in wheels:
        texts = wheel.licence_texts()
        index.append(f"{wheel.name} {wheel.version}: {wheel.licence}{'' if texts else ' (its wheel holds no text)'}\n")
        if texts:
            parts = (f"==== {name} ====\n\n".encode() + text for name, text in texts.items())
            (folder / f"{wheel.name}.txt").write_bytes(b"\n\n".join(parts))
    (folder / "INDEX.txt").write_text("".join(index), "utf-8")
    for name in ("Apache-2.0", "GPL-3", "LGPL-3"):  # for Qt and the other wheels that only name theirs
        if (COMMON_LICENCES / name).is_file():
            shutil.copyfile(COMMON_LICENCES / name, folder / f"{name}.txt")


def carry_libraries(bundle: Path, scratch: Path) -> None:
    if not shutil.which("apt-get"):
        print("With no apt-get here, the bundle carries no X libraries. The installer names those that a PC lacks.")
        return
    scratch.mkdir()
    download = ["apt-get", "download", "-qq", *(f"libxcb-{name}:amd64" for name in CARRIED)]
    if subprocess.run(download, cwd=scratch).returncode:
        raise SetupError("apt-get could not fetch the X libraries; run `sudo apt-get update`, then try again")
    for package in list(scratch.glob("*.deb")):
        subprocess.run(["dpkg-deb", "--extract", package, scratch], check=True)
    (bundle / "libraries").mkdir()
    for library in scratch.glob("usr/lib/*/*.so.[0-9]"):
        shutil.copyfile(library, bundle / "libraries" / library.name)
    for notice in scratch.glob("usr/share/doc/*/copyright"):
        shutil.copyfile(notice, bundle / "licences" / f"{notice.parent.name}.txt")


def write_installer(path: Path, scratch: Path, target: Target) -> None:
    (scratch / "installer").mkdir(parents=True)
    for name in ("__init__", "bootstrap", "contents", "desktop", "install"):
        shutil.copy(Path(__file__).with_name(f"{name}.py"), scratch / "installer")
    zipapp.create_archive(scratch, path, f"/usr/bin/env python{target.python}", "installer.install:main")


def main() -> None:
    parser = argparse.ArgumentParser("bootstrap.py bundle", description=__doc__)
    parser.add_argument("system", choices=["linux", "windows"], help="of the PC, which is x86-64")
    here = f"{sys.version_info.major}.{sys.version_info.minor}"
    parser.add_argument("--python", default=here, metavar="3.N", help="the PC's Python (default: %(default)s)")
    parser.add_argument("--torch", type=Path, metavar="WHEEL", help="a build of torch in place of the index's")
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new folder (default: dist/igrt-console-SYSTEM)")
    options = parser.parse_args()
    if not re.fullmatch(r"3\.(1[1-9]|[2-9]\d)", options.python):
        parser.error("--python takes 3.11 or later, as two numbers")
    try:
        out = options.out or Path("dist") / f"{PRODUCT}-{options.system}"
        build(out, Target(options.system, options.python), options.torch)
    except (SetupError, OSError) as error:
        sys.exit(f"No bundle was made: {error}")
    except subprocess.CalledProcessError:
        sys.exit("No bundle was made; the cause is above")


if __name__ == "__main__":
    main()
