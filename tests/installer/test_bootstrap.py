import sys
import tomllib
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from installer import bootstrap

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="system packages are looked for on Linux only")


@pytest.fixture
def commands(monkeypatch, tmp_path):
    ran = []
    monkeypatch.setattr(bootstrap, "ENVIRONMENT", tmp_path)
    monkeypatch.setattr(bootstrap.venv, "create", lambda *_, **__: None)
    monkeypatch.setattr(bootstrap, "missing_packages", lambda *_: [])
    monkeypatch.setattr(
        bootstrap.subprocess, "run", lambda words, **_: ran.append(words) or SimpleNamespace(returncode=0)
    )
    return ran


def test_every_dependency_is_pinned_to_a_version_that_it_allows():
    project = tomllib.loads((bootstrap.ROOT / "pyproject.toml").read_text())["project"]
    lines = [line for line in bootstrap.PINS.read_text().splitlines() if not line.startswith("#")]
    pins = dict(line.split("==") for line in lines)
    extras = project["optional-dependencies"]
    for wanted in map(Requirement, project["dependencies"] + extras["dev"] + extras["tensorrt"]):
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier


def test_missing_libraries_and_programs_are_found():
    libraries, programs = {"c": "libc6", "no-such-library": "absent-library"}, {"sh": "dash", "no-such": "absent"}
    assert bootstrap.missing_packages(libraries, programs) == ["absent-library", "absent"]


def test_an_ordinary_user_is_told_what_to_install(commands, monkeypatch, capsys):
    monkeypatch.setattr(bootstrap.os, "geteuid", lambda: 1000)
    monkeypatch.setattr(bootstrap, "missing_packages", lambda *_: ["libegl1"])
    assert bootstrap.main(["test"]) == 1
    assert "apt-get install libegl1" in capsys.readouterr().out
    assert not commands


@pytest.mark.parametrize(("display", "last_word"), [("", "demo"), (":0", "--demo")])
def test_the_demo_installs_once_and_suits_the_display(commands, monkeypatch, display, last_word):
    monkeypatch.setenv("DISPLAY", display)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    assert bootstrap.main(["demo"]) == bootstrap.main(["demo"]) == 0
    assert [words[-1] for words in commands] == [".", last_word, last_word]


def test_debians_python_without_pip_is_named(commands, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(bootstrap, "PROGRAMS", tmp_path)
    monkeypatch.setattr(bootstrap.os, "geteuid", lambda: 1000)
    monkeypatch.setitem(sys.modules, "ensurepip", None)
    with pytest.raises(SystemExit):
        bootstrap.main(["demo"])
    assert f"apt-get install python3.{sys.version_info.minor}-venv" in capsys.readouterr().out
    assert not commands
