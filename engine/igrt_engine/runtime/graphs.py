"""CUDA graphs: hundreds of small kernels launched as one."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from igrt_engine.errors import BackendError
from igrt_engine.runtime.fusion.program import Program
from igrt_engine.runtime.gpu import first_line

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class _Capture:
    replay: Callable[[], None]
    outputs: Any
    inputs: list[Tensor]
    call: Callable[[], Any]  # holds the constants, whose addresses the graph reads

    @cached_property
    def flat_outputs(self) -> tuple[list[Tensor], pytree.TreeSpec]:
        return pytree.tree_flatten(self.outputs)


class Graphs:
    """Runs stages as CUDA graphs. A stage is a function that gives tensors and never waits on the host.

    Its tensors, also those within tuples and named tuples, may change from call to call. Every other argument is a
    constant: a stage is captured once for each set of constants and of tensor shapes. No constant's tensors may change.

    The graphs share one pool of memory, because they run one at a time and their outputs are copied out at once.
    """

    def __init__(self, fused: bool = False) -> None:
        self._fused = fused
        self.capturing = True  # otherwise a stage that is new runs as it is: a capture takes longer than a click may
        self.unfused: dict[str, str] = {}  # why a stage runs as torch's own operations after all, by its name
        self._pool = torch.cuda.graph_pool_handle()
        self._captures: dict[Any, _Capture] = {}

    def run(self, stage: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        given, layout = pytree.tree_flatten((args, kwargs))
        key = stage, layout, *((each.shape, each.dtype) if isinstance(each, Tensor) else each for each in given)
        if key not in self._captures:
            if not self.capturing:
                return stage(*args, **kwargs)
            own = pytree.tree_map_only(Tensor, partial(torch.clone, memory_format=torch.contiguous_format), given)
            own_args, own_kwargs = pytree.tree_unflatten(own, layout)
            self._captures[key] = self._capture(partial(stage, *own_args, **own_kwargs), _tensors(own))
        capture = self._captures[key]
        _copy(capture.inputs, [each for each in given if isinstance(each, Tensor)])
        capture.replay()
        own, layout = capture.flat_outputs
        _copy(outputs := [torch.empty_like(each) for each in own], own)  # the next replay overwrites the graph's own
        return pytree.tree_unflatten(outputs, layout)

    def _capture(self, stage: partial[Any], inputs: list[Tensor]) -> _Capture:
        def call() -> Any:
            return pytree.tree_map_only(Tensor, Tensor.contiguous, stage())

        expected = call()  # whatever it keeps for later calls is made now, and is no part of the graph
        if self._fused:
            try:
                program = Program(call, inputs)
                require_same(_tensors(program(choosing_as_traced=True)), _tensors(expected), "its fused kernels")
            except Exception as error:  # whatever it was, torch's own operations may still work
                self.unfused[stage.func.__name__] = first_line(error)
            else:
                return _Capture(*captured(program, self._pool), inputs, program)
        return _Capture(*captured(call, self._pool), inputs, call)


def captured(call: Callable[[], R], pool: Any) -> tuple[Callable[[], None], R]:
    """A function that replays the call, and the outputs that each replay fills."""
    # Libraries set themselves up on their first calls, which torch asks to be made on a side stream.
    side = _side_stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(2):
            expected = call()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with _undisturbed(), torch.cuda.graph(graph, pool, side, capture_error_mode="thread_local"):
        outputs = call()
    graph.replay()
    require_same(_tensors(outputs), _tensors(expected))
    return graph.replay, outputs


def _tensors(values: Any) -> list[Tensor]:
    return [each for each in pytree.tree_leaves(values) if isinstance(each, Tensor)]


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    """torch copies a list in one kernel if all its tensors have one type, and each pair one layout."""
    groups = defaultdict(list)
    for target, source in zip(targets, sources, strict=True):
        groups[target.dtype, target.stride() == source.stride()].append((target, source))
    for pairs in groups.values():
        torch._foreach_copy_([target for target, _ in pairs], [source for _, source in pairs])


@cache
def _side_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


@contextmanager
def _undisturbed() -> Iterator[None]:
    """An old graph that is collected during a capture aborts it. And a cuBLAS workspace that graphs share is freed
    with the first of them, so each gets its own."""
    collecting = gc.isenabled()
    gc.disable()
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if collecting:
            gc.enable()


def require_same(replayed: Sequence[Tensor], eager: Sequence[Tensor], what: str = "a CUDA graph") -> None:
    """Within a thousandth of each output's range: the same arithmetic, at most in another order."""
    for ours, plain in zip(replayed, eager, strict=True):
        ours, plain = ours.float().nan_to_num(), plain.float().nan_to_num()
        if not (ours - plain).abs().max() <= 1e-3 * plain.abs().max() + 1e-6:
            raise BackendError(f"a stage's own operations are not reproduced by {what}")
