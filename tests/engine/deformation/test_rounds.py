import pytest
import torch

from igrt_engine.deformation.rounds import Round, corrected

FIELD, TISSUE, THIS = torch.zeros(3, 64, 64, 64), torch.ones(1, 1, 64, 64, 64), Round(1.0, 0.45)


def answer(mm, where=..., error_mm=0.5):
    correction = torch.zeros(1, 3, 64, 64, 64)
    correction[0, 2][where] = mm
    return correction, torch.full((1, 1, 32, 32, 32), error_mm)


@pytest.mark.parametrize(
    ("given", "settled"),
    [(answer(0.3), True), (answer(0.6), False), (answer(3.0, (slice(24, 32),) * 3), False), (answer(torch.nan), False)],
)
def test_only_a_correction_that_is_small_everywhere_is_the_last(given, settled):
    assert corrected(FIELD, None, given, TISSUE, THIS).settled == settled


def test_rounds_after_the_last_change_nothing_as_a_gpu_must_run_them():
    first = corrected(FIELD, None, answer(0.3), TISSUE, THIS)
    second = corrected(first.field_mm, first, answer(5.0, error_mm=3.0), TISSUE / 2, THIS)
    assert all(map(torch.equal, first, second))
    unsettled = corrected(FIELD, None, answer(2.0), TISSUE, THIS)
    assert corrected(unsettled.field_mm, unsettled, answer(5.0), TISSUE, Round(0.5)).field_mm.max() == 4.5
