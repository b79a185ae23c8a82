"""A result's large arrays stay on the device until they are asked for. Their tensors are the result's own."""

import threading
import weakref
from collections import deque
from dataclasses import fields
from typing import Any

from torch import Tensor

from igrt_engine.domain import Anatomy, Volume
from igrt_engine.geometry import Array
from igrt_engine.runtime.backend import Device
from igrt_engine.runtime.gpu import gpu_faults

_MOST_ON_A_GPU = 16  # volumes and anatomies, about 100 MB: older ones that are still in use are fetched
_on_gpu: deque[weakref.ref["_OnDevice"]] = deque()
_counting = threading.Lock()


class _Fetched:
    """An array field that may be given as a tensor, and is fetched when it is first read."""

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, values: Tensor | Array) -> None:
        vars(instance)[self._name] = values

    def __get__(self, instance: object, _owner: type) -> Any:
        if instance is None:
            return self
        if isinstance(values := vars(instance)[self._name], Tensor):
            with gpu_faults(values.device.type):
                values = vars(instance)[self._name] = values.cpu().numpy()
        return values


class _OnDevice:
    """It is copied and pickled as the plain value, which needs no torch."""

    _plain: type

    def __init__(self, *values: Any, **named: Any) -> None:
        super().__init__(*values, **named)
        if any(isinstance(each, Tensor) and each.is_cuda for each in vars(self).values()):
            with _counting:
                _on_gpu.append(weakref.ref(self))
                oldest = _on_gpu.popleft()() if len(_on_gpu) > _MOST_ON_A_GPU else None
            if oldest is not None:
                oldest._fetched()

    def __reduce__(self) -> tuple[Any, ...]:
        return self._plain, self._fetched()

    def _fetched(self) -> tuple[Any, ...]:
        return tuple(getattr(self, each.name) for each in fields(self._plain))


class VolumeOnDevice(_OnDevice, Volume):
    _plain = Volume
    hu: Any = _Fetched()


class AnatomyOnDevice(_OnDevice, Anatomy):
    _plain = Anatomy
    field_mm: Any = _Fetched()
    radius95_mm: Any = _Fetched()
    squeeze: Any = _Fetched()


def field_on(device: Device, anatomy: Anatomy) -> Tensor:
    """Its field, with no trip through the host if it is still there. The tensor must not be changed."""
    kept = vars(anatomy)["field_mm"]
    return kept if isinstance(kept, Tensor) and kept.device == device.place else device.tensor(anatomy.field_mm)
