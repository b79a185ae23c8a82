"""The CUDA source, as it stands, runs here by g++ and is compiled for real cards by NVRTC."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings

from benchmarks.simulated_gpu import kernels as simulator
from benchmarks.simulated_gpu.card import simulated_card
from igrt_engine.errors import BackendError
from igrt_engine.projection import reference
from igrt_engine.projection.cuda import kernels, nvrtc
from igrt_engine.projection.cuda.proof import require_reference
from igrt_engine.projection.cuda.translation import translated
from igrt_engine.runtime.backend import open_backend, open_device
from tests.engine.projection.test_operators import SHAPE, scene, seeds

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="the simulator needs g++")
CPU = torch.device("cpu")


def test_each_kernel_reproduces_the_reference_and_compiles_for_three_generations(monkeypatch):
    monkeypatch.setattr(simulator, "sources", set())
    require_reference(kernels, CPU)
    assert len(simulator.sources) == 9
    for source in simulator.sources:
        for capability in ((8, 9), (9, 0), (12, 0)):
            assert nvrtc.compiled(source, capability).startswith(b"\x7fELF")


@settings(max_examples=10)
@given(seeds)
def test_kernels_project_any_block_as_the_reference_does(seed):
    block, rays = scene(seed, endless=seed % 2 == 1)
    ours, plain = (each.project(block, rays, SHAPE) for each in (kernels, reference))
    torch.testing.assert_close(ours, plain, atol=5e-3, rtol=1e-4)
    ours, plain = (each.back_project(plain, block, rays) for each in (kernels, reference))
    torch.testing.assert_close(ours, plain, atol=1e-4 * float(plain.max()), rtol=0)


def test_wild_rays_read_nothing_outside_the_array():
    block, rays = scene(1)
    for wild in (1e9, torch.nan):
        assert not kernels.project(block, rays + torch.tensor([0, 0, 0, wild]), SHAPE).any()


@pytest.mark.parametrize("name", ["project", "project_layers", "back_project", "warp", "back_project_gradient"])
def test_a_kernel_that_is_one_per_cent_off_is_not_trusted(name):
    wrong = SimpleNamespace(**vars(reference) | {name: lambda *given: 1.01 * getattr(reference, name)(*given)})
    with pytest.raises(BackendError, match=f"kernel {name} does not"):
        require_reference(wrong, CPU)


def test_a_card_whose_kernels_are_wrong_steps_down_to_plain_cuda_and_says_why(monkeypatch):
    right = kernels.project
    with simulated_card():
        assert open_device().operators is kernels
    monkeypatch.setattr(kernels, "project", lambda block, *given: right(replace(block, step_mm=9.0), *given))
    with simulated_card():
        assert open_device().operators is reference
        chosen = open_backend("xtransct")
    assert chosen.name == "plain-cuda"
    assert "the kernel project does not reproduce the reference" in chosen.reason


def test_what_cannot_be_translated_or_compiled_is_an_error():
    def loop(out):
        out[-1] = 0.0

    def narrowing(out):
        count = 0
        count = count + 0.5
        out[0] = count

    with pytest.raises(BackendError, match="loop cannot be translated to CUDA at `-1`"):
        translated(loop)
    with pytest.raises(BackendError, match="could not compile"):
        nvrtc.compiled(kernels._source(narrowing, 1), (9, 0))


def test_compiled_kernels_are_kept_and_a_damaged_one_is_made_again(monkeypatch, tmp_path):
    made = []
    monkeypatch.setattr(nvrtc, "compiled", lambda *given: made.append(given) or b"code")
    assert nvrtc.cached("a", (9, 0)) == nvrtc.cached("a", (9, 0)) == b"code"
    (path,) = tmp_path.rglob("*.cached")
    path.write_bytes(path.read_bytes()[:-1])
    assert nvrtc.cached("a", (9, 0)) == nvrtc.cached("a", (8, 9)) == b"code"
    assert made == [("a", (9, 0)), ("a", (9, 0)), ("a", (8, 9))]
