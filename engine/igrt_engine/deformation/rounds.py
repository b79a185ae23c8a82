"""The network's rounds: how much of each correction is taken, and when no more are needed."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from igrt_engine.projection.separable import halved

_TISSUE = 0.1  # the least density that counts
_SEEN_ERROR_MM = 2.0  # where the network expects more, as outside the X-rays, its correction says little
_LOCAL_SHARE = 0.37  # of the largest correction within one cube of 48 mm, which counts as if it were everywhere


@dataclass(frozen=True)
class Round:
    step: float  # the share of the network's correction that is taken
    settled_mm: float = 0.0  # a correction that is smaller than this is the last


@dataclass(frozen=True)
class Schedule:
    rounds: tuple[Round, ...]
    refinement_passes: int
    remembered: float = 0.0  # of the starting field, so that what no image contradicts fades and cannot pile up


# A first correction falls short of a deep breath, and whole steps to the end swing about the answer.
# A patient who lies as planned settles after one round, and a shallow breath after two.
AFRESH = Schedule((Round(1.08, 0.45), Round(1.0, 0.7), Round(0.8)), 2)
FOLLOWING = Schedule((Round(1.0, 0.45), Round(1.0)), 0, remembered=0.7)


class Progress(NamedTuple):
    field_mm: Tensor  # [3, 64³]
    expected_error_mm: Tensor  # [32³]
    density: Tensor  # [64³], as the last round saw it
    settled: Tensor


def corrected(
    field_mm: Tensor, last: Progress | None, answer: tuple[Tensor, ...], density: Tensor, this: Round
) -> Progress:
    """With the network's `answer` taken in. A GPU runs every round, so those after the field has settled do nothing."""
    correction_mm, error_mm, density = answer[0][0], answer[1][0, 0], density[0, 0]
    settled = _size_mm(correction_mm, error_mm, density) < this.settled_mm
    now = Progress(field_mm.add(correction_mm, alpha=this.step), error_mm, density, settled)
    return now if last is None else Progress(*(torch.where(last.settled, *pair) for pair in zip(last, now)))


def _size_mm(correction_mm: Tensor, error_mm: Tensor, density: Tensor) -> Tensor:
    """The mean correction of the tissue that the X-rays see."""
    seen = (halved(density) > _TISSUE) / (1 + (error_mm / _SEEN_ERROR_MM).square().square())
    lengths_mm = halved(correction_mm).square().sum(0).sqrt() * seen
    return torch.maximum(lengths_mm.sum() / (seen.sum() + 1e-6), _LOCAL_SHARE * halved(halved(lengths_mm)).amax())
