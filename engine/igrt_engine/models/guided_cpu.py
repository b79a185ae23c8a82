"""The guided network with its queries gathered by one compiled loop, which gives what torch's dozen operations do."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from igrt_engine.geometry import Array
from igrt_engine.models import cpu_loops
from igrt_engine.models.guided import QUERIES, GuidedNetwork
from igrt_engine.projection.cpu import compiled


def cells_of(maps: Tensor) -> Array:
    """[batch, channel, ...] as [cell, channel] for the loops, with no copy if the channels are last."""
    cells = maps.movedim(1, -1).contiguous().view(-1, maps.shape[1])
    return (cells.view(torch.uint16) if cells.dtype == torch.bfloat16 else cells).numpy()


class GuidedNetworkOnCpu(GuidedNetwork):
    """For one patient and two views. Its batch norms must have been folded away."""

    def queries(self, maps: Tensor, state: Tensor, gradients: Tensor, axes: Tensor, to_features: Tensor) -> Tensor:
        if axes.shape[:2] != (1, 2) or (state.shape[2:], gradients.shape[3:]) != ((2 * QUERIES,) * 3, (QUERIES,) * 3):
            return super().queries(maps, state, gradients, axes, to_features)
        rimmed = F.pad(maps.movedim(1, -1).float(), (0, 0, 1, 1, 1, 1))
        given = (each.contiguous().numpy() for each in (rimmed, state[0], gradients[0], axes[0], to_features[0]))
        out = maps.new_empty(1, *(QUERIES,) * 3, self._stem.shape[1]).movedim(-1, 1)
        cells = cells_of(out).reshape(*(QUERIES,) * 3, -1)
        compiled.run(cpu_loops.queries, *given, *self.read_channels[:2], self._stem, cells)
        return out

    @cached_property
    def _stem(self) -> Array:
        """`anatomy` and `query_stem` as one matrix, since no ReLU comes between them."""
        anatomy, stem = (each.get_parameter("0.weight").float().flatten(1) for each in (self.anatomy, self.query_stem))
        first_bias, bias = (each.get_parameter("0.bias").float()[:, None] for each in (self.anatomy, self.query_stem))
        of_anatomy, of_pooled = stem[:, : len(anatomy)], stem[:, len(anatomy) :]
        return torch.cat([of_pooled, of_anatomy @ anatomy, of_anatomy @ first_bias + bias], 1).T.contiguous().numpy()
