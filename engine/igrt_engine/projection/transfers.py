"""Tensors and work to and from a GPU, with as little waiting as can be. On the CPU nothing is copied."""

from collections.abc import Callable
from typing import ParamSpec, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from igrt_engine.geometry import Array

P = ParamSpec("P")
R = TypeVar("R")


class Runner(Protocol):
    """Calls a stage: a function of tensors that never waits on the host, which a GPU runs as one graph."""

    def __call__(self, stage: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...


def directly(stage: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    return stage(*args, **kwargs)


def uploaded(values: Tensor, place: torch.device) -> Tensor:
    """From page-locked memory, since a copy from any other first waits for the GPU to finish its work."""
    return (values.pin_memory() if place.type == "cuda" else values).to(place, non_blocking=True)


def uploaded_together(place: torch.device, *values: ArrayLike) -> list[Tensor]:
    """Each in single precision, for one copy."""
    arrays = [np.asarray(each, np.float32) for each in values]
    joined = uploaded(torch.from_numpy(np.concatenate([each.ravel() for each in arrays])), place)
    return [part.view(each.shape) for part, each in zip(joined.split([each.size for each in arrays]), arrays)]


def downloaded(*tensors: Tensor) -> tuple[Array, ...]:
    """All of them for one wait."""
    copies = [each.to("cpu", non_blocking=True) for each in tensors]
    if on_gpu := [each.device for each in tensors if each.is_cuda]:
        torch.cuda.current_stream(on_gpu[0]).synchronize()
    return tuple(each.numpy() for each in copies)
