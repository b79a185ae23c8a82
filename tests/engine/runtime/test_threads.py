import numba
import pytest
import torch

from igrt_engine import guide
from igrt_engine.records.replay import differences
from igrt_engine.runtime import threads
from tests.engine.patients import opened, staged
from tests.engine.scenes import ERROR


@pytest.mark.parametrize(("free", "cores"), [(2.0, 2), (1.6, 2), (1.1, 1), (0.2, 1), (7.0, 7)])
def test_a_core_that_others_keep_busy_is_left_to_them(monkeypatch, free, cores):
    readings = iter([threads._Reading(-10.0, 5.0), threads._Reading(0.0, 5.0 + 10 * free)])
    monkeypatch.setattr(threads, "_read", lambda: next(readings))
    assert threads._Watch().free_cores() == cores


def test_the_limit_never_adds_threads_and_is_lifted_after_an_error():
    def counts():
        return torch.get_num_threads(), numba.get_num_threads()

    before = counts()
    with threads.at_most(10_000):
        assert counts() == before
    with pytest.raises(KeyError), threads.at_most(1):
        assert counts() == (1, 1)
        raise KeyError
    assert counts() == before


def test_this_machine_can_be_read():
    first = threads._read()
    sum(range(100_000))
    assert threads._read().free_s > first.free_s


def test_a_result_replays_however_many_cores_were_free(monkeypatch):
    """The network's rounding magnifies the least difference in what comes before it."""
    (exposure, _), before, results = staged("demo", ERROR, 6.0), torch.get_num_threads(), []
    torch.set_num_threads(2)
    try:
        for free in (1, 2):
            monkeypatch.setattr(threads._watch, "free_cores", lambda free=free: free)
            results.append(guide(opened("demo"), exposure))
    finally:
        torch.set_num_threads(before)
    assert not differences(*results)
