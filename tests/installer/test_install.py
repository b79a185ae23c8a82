"""The real builder, pip, installer and launchers, on a product that only says how it was called."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pip
import pytest

from installer import bundle, contents, desktop, install
from installer.contents import SetupError
from installer.wheels import Target

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.uname().machine != "x86_64", reason="it installs a bundle for x86-64 Linux"
)
TARGET = Target("linux", f"{sys.version_info.major}.{sys.version_info.minor}")
PRODUCT = """
import importlib.util, os, pathlib, sys
def main():
    if sys.argv[1] == os.environ.get("FAILING"):
        sys.exit(1)
    if sys.argv[1] == "demo":  # as the console would, it keeps its settings
        (data := pathlib.Path(os.environ["IGRT_DATA_DIR"])).mkdir(exist_ok=True)
        (data / "console.ini").touch()
    trt = importlib.util.find_spec("tensorrt") is not None
    print(pathlib.Path(sys.prefix).name, trt, sys.argv[1:], os.environ.get("LD_LIBRARY_PATH", ""))
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory, make_wheel, pip_reads):
    folder = tmp_path_factory.mktemp("build")
    make_wheel(folder / "index", "torch", "2.13.0", files={"torch/version.py": "cuda = None", "torch/LICENSE": "Terms"})
    this_pip = f"import sys; sys.path.append({str(Path(pip.__file__).parents[1])!r}); del sys.path[0]\n"
    this_pip += "from pip._internal.cli.main import main; sys.path.pop(); sys.exit(main())"
    make_wheel(folder / "index", "pip", "1", files={"pip/__main__.py": this_pip})
    files = {"product.py": PRODUCT, "igrt_assets/icon.svg": "<svg/>", "igrt_assets/weights/guided.safetensors": ""}
    scripts = [f"{command} = product:main" for command in desktop.COMMANDS]

    def carry(to, _):
        (to / "libraries").mkdir()
        for name in ("libm.so.6", "libabsent.so.0"):
            (to / "libraries" / name).touch()

    with pytest.MonkeyPatch.context() as patch:
        pip_reads(patch, folder / "index")
        patch.setattr(bundle, "PINS", folder / "pins.txt")
        bundle.PINS.touch()
        patch.setattr(bundle, "WANTED", [bundle.PRODUCT, "pip", "torch"])
        patch.setattr(bundle, "build_product", lambda to: make_wheel(to, bundle.PRODUCT, "1", [], files, scripts))
        patch.setattr(bundle, "carry_libraries", carry)
        bundle.build(folder / "the bundle", TARGET)
    return folder / "the bundle"


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "Zoë's home"
    (home / "data").mkdir(parents=True)
    (home / "data" / "records").write_text("a patient")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", os.defpath)  # pip starts any rustc that it finds, which writes to the home folder
    monkeypatch.setenv("IGRT_DATA_DIR", str(home / "data"))
    for name in ("XDG_DATA_HOME", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "sync", lambda: None)
    return home


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and not path.is_symlink()}


def says(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_bundle_has_standard_checksums_a_lock_and_licences(built):
    subprocess.run(["sha256sum", "--check", "--quiet", contents.CHECKSUMS], cwd=built, check=True)
    assert len((built / contents.CHECKSUMS).read_text().splitlines()) == len(files_in(built)) - 1
    torch = contents.digest(next(built.glob("wheels/torch*")))
    assert f"torch==2.13.0 --hash=sha256:{torch}" in (built / contents.LOCK).read_text()
    assert "Terms" in (built / "licences" / "torch.txt").read_text()
    assert "igrt-console 1: MIT (its wheel holds no text)" in (built / "licences" / "INDEX.txt").read_text()
    with pytest.raises(SetupError, match="exists already"):
        bundle.build(built, TARGET)
    with pytest.raises(SetupError, match="not a wheel of torch"):
        bundle.build(built.with_name("other"), TARGET, next(built.glob("wheels/pip*")))


def test_install_fail_upgrade_and_uninstall(built, home, tmp_path, make_wheel, monkeypatch, capfd):
    data, prefix, igrt = files_in(home), desktop.default_prefix(), home / ".local/bin/igrt"
    make_wheel(tmp_path / "my wheels", "tensorrt", "11", ["torch"], {"tensorrt.py": ""})
    make_wheel(tmp_path / "my wheels", "torch", "9")  # which must not replace the locked one
    install.install(built, prefix, tmp_path / "my wheels")
    assert "True ['build-trt', '--model', 'guided'" in capfd.readouterr().out
    assert says(igrt, "two words") == f"1 True ['two words'] {prefix}/releases/1/libraries\n"
    assert [path.name for path in prefix.glob("releases/1/libraries/*")] == ["libabsent.so.0"]
    assert [path.name for path in prefix.glob("releases/1/lib/*/*/torch-*")] == ["torch-2.13.0.dist-info"]
    entry = desktop.menu_entry().read_text()
    assert f'Exec="{prefix}/bin/igrt-console"\nIcon={prefix}/icon.svg\n' in entry and (prefix / "icon.svg").is_file()

    shutil.rmtree(tmp_path / "my wheels")
    before = files_in(home)
    with monkeypatch.context() as patch, pytest.raises(SetupError, match="demo patient failed"):
        patch.setenv("FAILING", "demo")
        install.install(built, prefix)
    assert files_in(home) == before

    (prefix / "releases" / "0").mkdir()  # an older release
    (prefix / "releases" / "2" / "left by a power cut").mkdir(parents=True)
    install.install(built, prefix)
    assert says(igrt, "x").startswith("2 True")
    assert sorted(path.name for path in prefix.glob("releases/*")) == ["1", "2", "current"]
    assert not (prefix / "releases" / "2" / "left by a power cut").exists()

    (prefix / "report.pdf").write_text("saved here by a user")
    assert "was removed" in says(sys.executable, "-I", prefix / "install.pyz", "--uninstall")
    assert files_in(home) == data | {prefix / "report.pdf": b"saved here by a user"}
    assert not list(igrt.parent.iterdir())


def test_tensorrt_that_lacks_a_wheel_installs_nothing(built, home, tmp_path, make_wheel, capfd):
    make_wheel(tmp_path / "trt", "tensorrt", "11", ["tensorrt-libs"])
    with pytest.raises(SetupError, match="has all it needs"):
        install.install(built, home / "console", tmp_path / "trt")
    assert "tensorrt-libs" in capfd.readouterr().err
    assert not (home / "console").exists()


def test_a_window_that_could_not_open_on_a_screen_fails_the_rehearsal(tmp_path):
    plugin = tmp_path / "lib/python3/site-packages/PySide6/Qt/plugins/platforms/libqxcb.so"
    plugin.parent.mkdir(parents=True)
    plugin.touch()
    (tmp_path / "bin").mkdir()
    for name, program in {"python": sys.executable, "igrt": "/bin/true", "igrt-console": "/bin/true"}.items():
        (tmp_path / "bin" / name).symlink_to(program)
    install.rehearse(tmp_path, window=False)
    with pytest.raises(SetupError, match="X11 libraries failed"):
        install.rehearse(tmp_path, window=True)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def drop_last_line(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))


@pytest.mark.parametrize("damage", [flip_a_bit, drop_last_line, Path.unlink])
def test_damage_to_any_file_is_refused_before_anything_changes(built, home, tmp_path, damage):
    copy = shutil.copytree(built, tmp_path / "copy")
    for path, content in files_in(copy).items():
        if content:
            damage(path)
            with pytest.raises(SetupError, match=r"damaged|this bundle is for"):
                install.install(copy, home / "console")
            path.write_bytes(content)
    assert [path.name for path in home.iterdir()] == ["data"]


def test_the_wrong_machine_or_place_is_named(built, home, monkeypatch):
    manifest = contents.read_manifest(built)
    for wrong in (replace(manifest, python="3.99"), replace(manifest, platform="win-amd64")):
        with pytest.raises(SetupError, match=f"is for {wrong.platform} with Python {wrong.python}"):
            install.require_machine(wrong)
    for prefix, cause in (("data", "something other"), ("data/records", "something other"), ("a$b", "launcher")):
        with pytest.raises(SetupError, match=cause):
            install.install(built, home / prefix)
    with pytest.raises(SetupError, match="no TensorRT wheel"):
        install.install(built, home / "console", home)
    with pytest.raises(SetupError, match="make room"):
        install.require_place(home / "console", replace(manifest, unpacked_bytes=10**18))
    with pytest.raises(SetupError, match="not installed"):
        install.uninstall(home / "data")
    monkeypatch.setattr(install.platform, "libc_ver", lambda: ("glibc", "2.31"))
    with pytest.raises(SetupError, match="glibc"):
        install.require_machine(manifest)
    monkeypatch.setattr(desktop, "WINDOWS", True)
    with pytest.raises(SetupError, match="too long for Windows"):
        install.require_place(home / "console", replace(manifest, longest_name=230))


def test_two_installers_do_not_work_at_once(built, home):
    with install.locked(home / "console"):
        command = [sys.executable, "-I", built / "install.pyz", "--prefix", home / "console"]
        second = subprocess.run(command, capture_output=True, text=True)
    assert second.returncode == 1 and "another installer" in second.stderr


def test_another_programs_commands_and_entry_are_left_alone(home):
    (theirs := home / ".local/bin/igrt").parent.mkdir(parents=True)
    theirs.write_text("theirs")
    desktop.add_to_desktop(home / "one")
    desktop.remove_from_desktop(home / "other")
    assert desktop.menu_entry().exists() and theirs.with_name("igrt-train").is_symlink()
    desktop.remove_from_desktop(home / "one")
    assert theirs.read_text() == "theirs" and not desktop.menu_entry().exists()


@pytest.mark.parametrize(("line", "words"), [("None", "CANNOT USE A GPU"), ("'13.0'", "built for CUDA 13.0")])
def test_the_builder_says_whether_its_torch_can_use_a_gpu(make_wheel, tmp_path, line, words):
    files = {"torch/version.py": f"__version__ = '2'\ncuda: Optional[str] = {line}\ngit_version = '12ab'\n"}
    assert words in bundle.describe_torch(bundle.Wheel(make_wheel(tmp_path, "torch", "2", files=files)))
