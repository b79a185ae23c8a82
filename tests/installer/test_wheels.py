import subprocess

import pytest

from installer.wheels import Target, Wheel, closure, gather

REQUIRES = {
    "torch": ['toolkit[blas]==13; platform_system == "Linux"', 'Colo_Rama; sys_platform == "win32"', "numpy>=1"],
    "toolkit": ['blas; extra == "blas"', 'fft; extra == "fft"', "torch"],
    "blas": ["numpy<3", 'backport; python_version < "3.12"'],
}


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (Target("windows", "3.11"), {"torch", "colo-rama", "numpy"}),
        (Target("linux", "3.11"), {"torch", "toolkit", "blas", "numpy", "backport"}),
        (Target("linux", "3.13"), {"torch", "toolkit", "blas", "numpy"}),
    ],
)
def test_markers_and_extras_are_judged_for_the_target(target, expected):
    allowed = closure(["torch"], lambda name: REQUIRES.get(name, []), target.markers)
    assert allowed.keys() == expected
    assert list(allowed["numpy"].filter(["0.9", "2", "3"])) == (["2"] if "blas" in expected else ["2", "3"])


@pytest.fixture
def fetch(tmp_path, monkeypatch, pip_reads):
    pip_reads(monkeypatch, tmp_path / "index")

    def fetch(wanted, pins):
        (tmp_path / "pins.txt").write_text(pins)
        gather(wanted, Target("windows", "3.12"), tmp_path / "out", tmp_path / "pins.txt", [])
        return sorted(path.name for path in (tmp_path / "out").iterdir())

    return fetch


def test_the_wheels_are_the_targets_pinned_and_fit_each_other(fetch, make_wheel, tmp_path):
    index = tmp_path / "index"
    for tag in ("cp312-cp312-win_amd64", "cp311-cp311-win_amd64", "cp312-cp312-manylinux_2_28_x86_64"):
        for version in ("1", "2"):
            make_wheel(index, "a", version, ['b<2; os_name == "nt"', 'absent; os_name == "posix"'], tag=tag)
    make_wheel(index, "b", "1")
    make_wheel(index, "b", "2", ["c"])  # fetched first, before `a` is known to rule it out
    make_wheel(index, "c", "1")
    assert fetch(["a", "b"], "a==1") == ["a-1-cp312-cp312-win_amd64.whl", "b-1-py3-none-any.whl"]


def test_a_pin_that_a_wheel_rules_out_stops_the_build(fetch, make_wheel, tmp_path):
    make_wheel(tmp_path / "out", "a", "1", ["b<2"])
    make_wheel(tmp_path / "index", "b", "1")
    with pytest.raises(subprocess.CalledProcessError):
        fetch(["a"], "b==2")


def test_licence_texts_are_found_wherever_a_wheel_keeps_them(make_wheel, tmp_path):
    texts = {"a-1.dist-info/licenses/third/terms.txt": "1", "a/fonts/OFL.txt": "2", "a/vendor/COPYING": "3"}
    wheel = Wheel(make_wheel(tmp_path, "a", "1", files=texts | {"a/license.py": "", "a/readme.txt": ""}))
    assert wheel.licence_texts().keys() == texts.keys()
