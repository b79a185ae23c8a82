"""The ways in which images can be misread: swapped, mirrored or inverted."""

from dataclasses import dataclass

import torch
from torch import Tensor

from igrt_engine.domain import Cause

_ROWS, _COLUMNS = -2, -1


@dataclass(frozen=True)
class Misreading:
    cause: Cause
    views: tuple[int, ...] = ()  # those that are mirrored
    axis: int = _COLUMNS

    @property
    def left_to_right(self) -> bool:
        return self.axis == _COLUMNS

    def undone(self, images: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        if self.cause is Cause.INVERTED:
            return -images, mask
        if self.cause is Cause.SWAPPED:
            return images.flip(0), mask.flip(0)
        first, second = (
            torch.stack([each.flip(self.axis) if view in self.views else each for view, each in enumerate(stack)])
            for stack in (images, mask)
        )
        return first, second


def misreadings(views: int) -> list[Misreading]:
    mirrored = [(0, 1), (0,), (1,)] if views == 2 else [(0,)]
    found = [Misreading(Cause.MIRRORED, which, axis) for axis in (_COLUMNS, _ROWS) for which in mirrored]
    return [Misreading(Cause.INVERTED), *found, *[Misreading(Cause.SWAPPED)] * (views == 2)]


def basic_readings(images: Tensor) -> Tensor:
    """[4, view, n, n]: as they are, mirrored each way, and swapped. Each view of any misreading is among these."""
    return torch.stack([images, images.flip(_COLUMNS), images.flip(_ROWS), images.flip(0)])


def of_every_reading(ncc: Tensor) -> Tensor:
    """From the NCC of the `basic_readings`, that of the images as they are, and then with each misreading undone."""
    as_given, mirrored, each_reading = ncc[0], {_COLUMNS: ncc[1], _ROWS: ncc[2]}, [ncc[0]]
    for each in misreadings(len(as_given)):
        if each.cause is Cause.MIRRORED:
            sources = (mirrored[each.axis] if view in each.views else as_given for view in range(len(as_given)))
            each_reading.append(torch.stack([source[view] for view, source in enumerate(sources)]))
        else:
            each_reading.append(-as_given if each.cause is Cause.INVERTED else ncc[3])
    return torch.stack(each_reading)
