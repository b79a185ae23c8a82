"""Starting afresh: a whole result and its key frame, worked out in line or while later frames are answered."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

import numba
import torch

from igrt_engine.domain import Exposure, Refusal
from igrt_engine.guidance.main_job import guide
from igrt_engine.guidance.prepared import PreparedPatient
from igrt_engine.runtime.backend import ONE_JOB
from igrt_engine.tracking.key_frame import KeyFrame, key_frame


def new_key_frame(patient: PreparedPatient, exposure: Exposure, in_background: bool) -> Future[KeyFrame | Refusal]:
    if in_background:
        return _background().submit(_worked_out, patient, exposure)
    done: Future[KeyFrame | Refusal] = Future()
    done.set_result(_worked_out(patient, exposure))
    return done


@torch.no_grad()
def _worked_out(patient: PreparedPatient, exposure: Exposure) -> KeyFrame | Refusal:
    with ONE_JOB:
        result = guide(patient, exposure)
        return result if isinstance(result, Refusal) else key_frame(patient, exposure, result)


@cache
def _background() -> ThreadPoolExecutor:
    """One thread, which leaves a core to the frames."""

    def spare_a_core(threads: int) -> None:
        numba.set_num_threads(max(numba.get_num_threads() - 1, 1))
        torch.get_num_threads()  # a thread's first call takes the process's count, which would undo the next line
        torch.set_num_threads(max(threads - 1, 1))

    return ThreadPoolExecutor(1, "key frames", spare_a_core, (torch.get_num_threads(),))
