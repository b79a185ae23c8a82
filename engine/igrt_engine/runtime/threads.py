"""Using no more threads than there are free cores.

A result is hundreds of short parallel steps, and each ends only when its slowest thread does. If another program keeps
one of the cores busy, that thread waits for its turn every time, and one thread fewer is far quicker.
"""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import numba
import psutil
import torch

_SHORTEST_WATCH_S = 0.15  # the system counts idle time in hundredths of a second
_BUSY = 0.6  # the share of a core that others must take before it is left to them


class _Reading(NamedTuple):
    at_s: float
    free_s: float  # so far, summed over the cores that this process may use: idle, or used by this process


def _read() -> _Reading:
    cores, process = psutil.cpu_times(percpu=True), psutil.Process()
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(len(cores))  # not on macOS
    idle_s = sum(each.idle + getattr(each, "iowait", 0) for number, each in enumerate(cores) if number in allowed)
    return _Reading(time.perf_counter(), idle_s + time.process_time())


class _Watch:
    def __init__(self) -> None:
        self._last, self._free = _read(), psutil.cpu_count() or 1

    def free_cores(self) -> int:
        """On average since the last reading, or as before if that was only just now."""
        if time.perf_counter() - self._last.at_s >= _SHORTEST_WATCH_S:
            last, self._last = self._last, _read()
            self._free = max(1, int((self._last.free_s - last.free_s) / (self._last.at_s - last.at_s) + _BUSY))
        return self._free


_watch = _Watch()


@contextmanager
def at_most(threads: int) -> Iterator[None]:
    """For torch and the compiled loops."""
    # numba is asked first, since the start of its pool sets torch's count as well.
    settings = (numba.set_num_threads, numba.get_num_threads()), (torch.set_num_threads, torch.get_num_threads())
    changed = [(change, before) for change, before in settings if before > threads]
    for change, _ in changed:
        change(threads)
    try:
        yield
    finally:
        for change, before in changed:
            change(before)


def on_free_cores() -> AbstractContextManager[None]:
    return at_most(_watch.free_cores())
