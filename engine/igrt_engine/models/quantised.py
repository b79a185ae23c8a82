"""The guided network's residual blocks in 8-bit integers, which x86 processors multiply two to three times as fast.

Weights are rounded once. Each map is scaled to its own largest value as it comes, so that no input can saturate it.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from igrt_engine.models import cpu_loops
from igrt_engine.models.guided_cpu import cells_of
from igrt_engine.models.transunet import Residual
from igrt_engine.projection.cpu import compiled

_FAINTEST_CHANNEL = 0.2  # of the strongest: no channel is amplified as if it were fainter


def quantised(network: nn.Module, typical: Sequence[Tensor]) -> nn.Module:
    """Changes a network whose batch norms are folded. A `typical` input shows how strong each channel is."""
    blocks = {name: each for name, each in network.named_modules() if isinstance(each, Residual)}
    seen: dict[nn.Module, Tensor] = {}
    for block in blocks.values():
        for convolution in (block.first[0], block.second[0]):
            convolution.register_forward_pre_hook(lambda module, given: seen.__setitem__(module, given[0]))
    network(*typical)
    for name, block in blocks.items():
        first, second = (_RectifiedConvolution(each, seen[each]) for each in (block.first[0], block.second[0]))
        network.set_submodule(name, _QuantisedResidual(first, second))
    return network


def _rounded(weights: Tensor) -> Tensor:
    """Each tap hands its rounding error on to the next, so that a smooth map is multiplied almost exactly."""
    return F.pad(weights.flatten(2).cumsum(2).round(), (1, 0)).diff().view(weights.shape).to(torch.int8)


class _RectifiedConvolution:
    """A ReLU, and then a convolution."""

    def __init__(self, plain: nn.Module, typical: Tensor) -> None:
        assert isinstance(plain, nn.Conv2d | nn.Conv3d) and plain.bias is not None
        strengths = typical.float().transpose(0, 1).flatten(1).amax(1)
        # Faint channels are amplified and their weights shrunk, half way, so that neither loses many of its levels.
        strengths = strengths.clamp(min=_FAINTEST_CHANNEL * strengths.max() + 1e-6).sqrt()
        ones = (1,) * (typical.ndim - 2)
        weights = plain.weight.float() * strengths.view(-1, *ones)
        # Without VNNI, two products are first added in 16 bits, which larger weights would overflow.
        most = 126 if torch.cpu._is_vnni_supported() else 62
        self._steps = weights.flatten(1).abs().amax(1).clamp(min=1e-12) / most
        whole = _rounded(weights / self._steps.view(-1, 1, *ones)).contiguous()
        self._geometry = plain.stride, plain.padding, plain.dilation, 1
        self._weights = torch.ops.onednn.qconv_prepack(whole, self._steps, 1.0, 0, *self._geometry, typical.shape)
        self._gains, self._bias = (1 / strengths).numpy(), plain.bias.float()
        self._zeros = torch.zeros(len(whole), dtype=torch.long)

    def __call__(self, maps: Tensor) -> Tensor:
        whole = torch.empty(maps.movedim(1, -1).shape, dtype=torch.uint8).movedim(-1, 1)
        step = compiled.run(cpu_loops.rectify_to_bytes, cells_of(maps), self._gains, cells_of(whole))
        weights = self._weights, self._steps, self._zeros, self._bias
        return torch.ops.onednn.qconv_pointwise(
            whole, step, 0, *weights, *self._geometry, 1.0, 0, maps.dtype, "none", [], ""
        )


class _QuantisedResidual(nn.Module):
    def __init__(self, first: _RectifiedConvolution, second: _RectifiedConvolution) -> None:
        super().__init__()
        self._first, self._second = first, second

    def forward(self, x: Tensor) -> Tensor:
        return self._second(self._first(x)).add_(x)
