import json
import subprocess
import sys
from dataclasses import is_dataclass, replace

import pytest
import safetensors.torch
import torch
from torch.utils._pytree import tree_leaves, tree_map

from igrt_engine import demo_patient, guide, prepare
from igrt_engine.errors import BackendError, GpuFault, InputError
from igrt_engine.imaging.views import line_integrals
from igrt_engine.models.build import plain_network
from igrt_engine.models.names import available_models, weights_path
from igrt_engine.models.weights import read_weights
from igrt_engine.projection import reference
from igrt_engine.registration.match import warm_up_match
from igrt_engine.registration.pyramid import pyramid_of
from igrt_engine.runtime import backend, gpu
from igrt_engine.runtime.backend import Device, open_backend
from igrt_engine.runtime.graphs import require_same
from tests.engine.scenes import ERROR, exposed, miss, prepared

no_gpu = not torch.cuda.is_available()


@pytest.mark.parametrize("model", available_models())
def test_the_stored_answer_is_plain_torchs(model):
    weights = read_weights(weights_path(model))
    with torch.no_grad():
        assert weights.deviation(plain_network(weights)(*weights.probe)) < 0.02 * weights.card.tolerance
    assert weights.answer.std() > 2 * weights.card.tolerance


@pytest.mark.skipif(not no_gpu, reason="needs a machine without a GPU")
def test_without_a_gpu_auto_says_why_and_a_request_fails():
    chosen = open_backend("guided")
    assert chosen.name == "cpu"
    assert "no CUDA GPU" in chosen.reason
    for name in ("cuda", "tensorrt", "abacus"):
        with pytest.raises(BackendError, match=name):
            open_backend("guided", name)


def test_a_back_end_with_the_wrong_answer_is_not_used():
    weights = read_weights(weights_path("guided"))
    with pytest.raises(BackendError, match="from plain torch"):
        backend._on_cpu(replace(weights, answer=weights.answer + 1))
    assert backend._on_cpu(replace(weights, card=replace(weights.card, tolerance=1e-3))).reason.startswith("float32")
    for wrong in (torch.ones(3) * 1.01, torch.full((3,), torch.nan)):
        with pytest.raises(BackendError):
            require_same([wrong], [torch.ones(3)])


def test_a_gpu_that_fails_on_opening_a_patient(monkeypatch):
    def out_of_memory(*_):
        raise RuntimeError("CUDA out of memory")

    cpu = open_backend("guided", "cpu")
    failing = replace(cpu, network=out_of_memory)
    for module in ("guidance.preparation", "runtime.backend"):
        monkeypatch.setattr(
            f"igrt_engine.{module}.open_backend",
            lambda _, name: cpu if name == "cpu" else replace(failing, name=name.replace("auto", "plain-cuda")),
        )
    monkeypatch.setattr(
        "igrt_engine.guidance.preparation._warm_up",
        lambda ready, _: ready.runtime.network is cpu.network or out_of_memory(),
    )
    fallen_back = prepare(demo_patient())
    assert fallen_back.backend == "cpu"
    assert "out of memory" in fallen_back.backend_reason
    with pytest.raises(BackendError, match="cuda back end cannot run"):
        prepare(demo_patient(), backend="cuda")


def test_a_network_that_overflows_gives_no_result():
    guided = prepared().guided
    overflowing = replace(guided.runtime, network=lambda *given: (given[2] + torch.nan, torch.ones(1, 1, 32, 32, 32)))
    with pytest.raises(BackendError, match="overflowed"):
        guide(replace(prepared(), guided=replace(guided, runtime=overflowing)), exposed()[0])


def test_the_warm_up_for_a_gpu_takes_every_path():
    skeleton = prepared().skeleton
    pyramid = pyramid_of(line_integrals(exposed()[0], skeleton.device.place), skeleton.placement, skeleton.device)
    assert miss(warm_up_match(skeleton, pyramid, skeleton.placement, thorough=True).setup_error, ERROR)[0] < 0.2


def test_damaged_foreign_and_newer_weights(tmp_path):
    path = tmp_path / "mine.safetensors"
    newer = safetensors.torch.save({}, {"igrt": json.dumps({"format_version": 2})})
    foreign = safetensors.torch.save({"a": torch.ones(1)})
    for content, message in (
        (weights_path("guided").read_bytes()[:99_999], "whole"),
        (foreign, "RUN/MODEL"),
        (newer, "newer"),
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            open_backend(path)
    with pytest.raises(InputError, match="the models are guided"):
        open_backend("resnet")


class Recording(Device):
    """The GPU's operators on the CPU. It remembers each stage and what it was last given."""

    calls = {}  # noqa: RUF012

    def run(self, stage, *args):
        self.calls[stage] = args
        return stage(*args)

    def with_own_graphs(self):
        return self


def on_meta(value):
    if is_dataclass(value):
        return replace(value, **{name: on_meta(each) for name, each in vars(value).items()})
    if isinstance(value, tuple):
        return tree_map(on_meta, value)
    return value.to("meta") if isinstance(value, torch.Tensor) else value


def test_the_gpus_operators_give_the_same_result_and_never_wait_on_the_host(monkeypatch):
    ours, device = prepared(), Recording(operators=reference)
    monkeypatch.setattr(
        "igrt_engine.guidance.preparation.open_backend", lambda *_: replace(ours.runtime, device=device)
    )
    monkeypatch.setattr("igrt_engine.guidance.preparation._warm_up", lambda *_: None)
    exposure = exposed(ERROR, 12.0, breath_hold=True)[0]
    first, second = guide(ours, exposure), guide(prepare(demo_patient()), exposure)
    assert miss(first.couch, second.couch)[0] < 0.03
    assert first.target.today_mm == pytest.approx(second.target.today_mm, abs=0.15)
    # Meta tensors have no values and live on another device: reading one, or mixing in a host tensor, raises.
    assert len(device.calls) >= 10
    for stage, args in device.calls.items():
        with torch.no_grad():
            assert all(each.is_meta for each in tree_leaves(stage(*on_meta(args))))


def test_the_numerics_import_on_a_bare_server():
    absent = "import sys; sys.modules.update(dict.fromkeys(['PySide6', 'vtk', 'vtkmodules', 'SimpleITK', 'pydicom']))"
    code = f"{absent}; import igrt_engine.benchmark.projectors, igrt_engine.cli.main, igrt_engine.guidance.main_job"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.skipif(no_gpu, reason="needs a CUDA GPU")
@pytest.mark.parametrize("name", ["cuda", "tensorrt"])
def test_a_gpu_gives_the_cpus_result(name):
    if name == "tensorrt":
        from igrt_engine.runtime.engine_runner import require_supported

        try:
            require_supported(torch.device("cuda"))
        except BackendError as error:
            pytest.skip(str(error))
    exposure = exposed(ERROR, 12.0)[0]
    first, second = guide(prepared(), exposure), guide(prepare(demo_patient(), backend=name), exposure)
    assert second.backend == name
    assert miss(first.couch, second.couch)[0] < 0.05
    assert first.target.today_mm == pytest.approx(second.target.today_mm, abs=0.2)


def test_a_card_too_old_for_torch_is_no_gpu(monkeypatch):
    def no_kernel_image(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nmore")

    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch, "ones", no_kernel_image)
        why = gpu.why_no_gpu.__wrapped__()
    assert why.endswith(
        "cannot compute on this GPU: CUDA error: no kernel image is available for execution on the device"
    )
    monkeypatch.setattr(gpu, "why_no_gpu", lambda: why)
    assert backend.open_device().place.type == "cpu"
    with pytest.raises(BackendError, match="cannot compute"):
        backend.open_device("cuda")


def test_a_cuda_error_during_a_click_is_a_gpu_fault():
    def broken(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    guided = replace(prepared().guided, runtime=replace(prepared().runtime, name="cuda", network=broken))
    with pytest.raises(GpuFault, match="illegal memory access"):
        guide(replace(prepared(), guided=guided, volume_model=guided), exposed()[0])
    with pytest.raises(RuntimeError, match="shapes"), gpu.gpu_faults("cuda"):
        raise RuntimeError("the shapes differ")
