"""Choosing a back end. None is used before it has reproduced the plain torch answer to a stored input."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from igrt_engine.errors import BackendError
from igrt_engine.models.build import fast_network
from igrt_engine.models.guided import GuidedNetwork
from igrt_engine.models.guided_cpu import GuidedNetworkOnCpu
from igrt_engine.models.names import GUIDED, weights_path
from igrt_engine.models.quantised import quantised
from igrt_engine.models.weights import Weights, read_weights
from igrt_engine.projection import Operators, reference
from igrt_engine.projection.cpu import kernels
from igrt_engine.projection.cuda import kernels as cuda_kernels
from igrt_engine.projection.cuda.proof import require_reference
from igrt_engine.projection.transfers import uploaded
from igrt_engine.runtime.gpu import first_line, gpu_place, has_gpu
from igrt_engine.runtime.graphs import Graphs, P, R

Network: TypeAlias = Callable[..., tuple[Tensor, ...]]  # each model has inputs and outputs of its own
_Builds: TypeAlias = dict[str, Callable[[], nn.Module]]
PLAIN_CUDA = "plain-cuda"  # torch's own operations, with no kernel of ours
FASTEST_FIRST = ("tensorrt", "cuda", PLAIN_CUDA, "cpu")
CPU = torch.device("cpu")
ONE_JOB = threading.RLock()  # patients share a network, and a graph or an engine has one set of buffers
_FAULTS = (BackendError, RuntimeError, TypeError, OSError)  # how torch, the driver and TensorRT report them


@dataclass(frozen=True)
class Device:
    """Where tensors live, and which implementation of the projector works on them."""

    place: torch.device = CPU
    operators: Operators = kernels
    graphs: Graphs | None = None  # on a GPU
    fuses: bool = False  # a patient's stages into kernels of our own

    def with_own_graphs(self) -> "Device":
        """For one patient, whose graphs then share their memory and give it back together."""
        return replace(self, graphs=Graphs(self.fuses)) if self.graphs else self

    def tensor(self, values: Any) -> Tensor:
        return uploaded(torch.tensor(values, dtype=torch.float32), self.place)

    def knows(self, flag: Tensor) -> bool:
        """Whether a flag is set, where that can be read without a wait. On a GPU it cannot, so the answer is no.

        A loop may stop on it, if its further turns would change nothing. Both devices then give one answer.
        """
        return self.graphs is None and bool(flag)

    def run(self, stage: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Calls a stage, which on a GPU replays as a captured graph. `Graphs` says what a stage may do."""
        return self.graphs.run(stage, *args, **kwargs) if self.graphs else stage(*args, **kwargs)


@dataclass(frozen=True, eq=False)
class Backend:
    name: str
    arithmetic: str  # the precision and the processor, in words
    device: Device
    weights: Weights
    network: Network
    chosen_because: str = ""

    @property
    def reason(self) -> str:
        return f"{self.arithmetic} ({self.chosen_because})"


def allowed_by(name: str) -> tuple[str, ...]:
    """The back ends that may answer to a name, the fastest first."""
    return {"auto": FASTEST_FIRST, "cuda": ("cuda", PLAIN_CUDA)}.get(name, (name,))


def open_backend(model: str | Path, name: str = "auto") -> Backend:
    """The fastest back end that the name allows and that works, or a BackendError."""
    if name != "auto" and name not in FASTEST_FIRST:
        raise BackendError(f"there is no back end named {name!r}; use auto, {', '.join(FASTEST_FIRST)}")
    path = weights_path(model).resolve()
    with ONE_JOB:
        return _open(path, path.stat().st_mtime_ns, name)


def stepped_down(model: str | Path, name: str, failed: Backend, why: str) -> Backend:
    """The next back end that the name allows, after one that opened and then failed."""
    for slower in allowed_by(name)[allowed_by(name).index(failed.name) + 1 :]:
        with suppress(BackendError):
            return replace(open_backend(model, slower), chosen_because=why)
    raise BackendError(why)


@lru_cache(maxsize=4)
def _open(path: Path, _modified: int, name: str) -> Backend:
    weights = read_weights(path)
    openers: dict[str, Callable[[], Backend]] = {
        "tensorrt": lambda: _on_tensorrt(weights),
        "cuda": lambda: _on_cuda("cuda", _gpu(), weights),
        PLAIN_CUDA: lambda: _on_cuda(PLAIN_CUDA, _plain_gpu(), weights),
        "cpu": lambda: _on_cpu(weights),
    }
    passed_over: list[str] = []
    for candidate in allowed_by(name):
        try:
            backend = openers[candidate]()
        except _FAULTS as error:
            passed_over.append(first_line(error))
        else:
            why = "; ".join(dict.fromkeys(passed_over)) or ("the fastest back end" if name == "auto" else "as asked")
            return replace(backend, chosen_because=why)
    raise BackendError(f"the {name} back end cannot run: {passed_over[-1]}")


def _on_torch(name: str, where: str, device: Device, weights: Weights, builds: _Builds) -> Backend:
    """The first of the network's builds that runs and is accurate enough. Each is named for its arithmetic."""
    (arithmetic, build), *others = builds.items()
    what = f"{arithmetic} on {where}"
    try:
        weights.require_faithful(network := partial(device.run, build().to(device.place)), device.place, what)
    except (BackendError, RuntimeError):
        if not others:
            raise
        return _on_torch(name, where, device, weights, dict(others))
    return Backend(name, what, device, weights, network)


def _on_cpu(weights: Weights) -> Backend:
    # Once glibc's malloc has freed a block this large, it keeps such memory for reuse (see mallopt(3)). Otherwise each
    # result has the system clear thousands of pages afresh, which takes a tenth of its time.
    np.empty(2**25 - 2**16, np.uint8)
    onednn = torch.backends.mkldnn.is_available()
    precisions = ("bfloat16", "float32") if onednn and torch.cpu._is_avx512_bf16_supported() else ("float32",)
    builds = _in_each(precisions, weights, GuidedNetworkOnCpu)
    if onednn and torch.cpu._is_avx2_supported() and weights.card.model == GUIDED:
        unrounded = builds[precisions[0]]
        builds = {f"int8 and {precisions[0]}": lambda: quantised(unrounded(), weights.probe), **builds}
    return _on_torch("cpu", "the CPU", Device(), weights, builds)


def _in_each(precisions: tuple[str, ...], weights: Weights, *kind: type[GuidedNetwork]) -> _Builds:
    return {each: partial(fast_network, weights, getattr(torch, each), *kind) for each in precisions}


def open_device(name: str = "auto") -> Device:
    """For work that has no network. "auto" takes the GPU if there is one, and "cuda" its kernels if they work."""
    if name not in ("auto", *FASTEST_FIRST[1:]):
        raise BackendError(f"there is no device named {name!r}; use auto, {', '.join(FASTEST_FIRST[1:])}")
    if name == "cpu" or (name == "auto" and not has_gpu()):
        return Device()
    return _plain_gpu() if name == PLAIN_CUDA or _why_no_kernels(gpu_place()) else _gpu()


def _plain_gpu() -> Device:
    return Device(gpu_place(), reference, Graphs())


def _gpu() -> Device:
    if why := _why_no_kernels(place := gpu_place()):
        raise BackendError(why)
    return Device(place, cuda_kernels, Graphs(), fuses=True)


@cache
def _why_no_kernels(place: torch.device) -> str:
    """Empty once each of our kernels has compiled here and reproduced the reference."""
    try:
        require_reference(cuda_kernels, place)
    except _FAULTS as error:
        return first_line(error)
    return ""


def _on_cuda(name: str, device: Device, weights: Weights) -> Backend:
    where = torch.cuda.get_device_name(device.place)
    return _on_torch(name, where, device, weights, _in_each(("float16", "float32"), weights))


def _on_tensorrt(weights: Weights) -> Backend:
    device = _gpu()
    from igrt_engine.runtime.engine_runner import trusted_engine

    engine, where = trusted_engine(weights, device.place), torch.cuda.get_device_name(device.place)
    if not engine.capturable:
        return Backend("tensorrt", f"an engine on {where}, outside any graph", device, weights, engine)
    weights.require_faithful(network := partial(device.run, engine), device.place, "the captured TensorRT engine")
    return Backend("tensorrt", f"an engine on {where}", device, weights, network)
