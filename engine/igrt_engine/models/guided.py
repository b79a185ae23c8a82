"""The guided network: one round of correction to a deformation of the planning CT.

As in Trans-CBCT, one TransUNet encodes every view, and 3D queries read it where they project and pool over
views. As in XTransCT, each query answers for a block of voxels. Unlike both, the queries also see the planning
CT, and they answer with a displacement and its expected error. `deformation.network_inputs` makes the inputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from igrt_engine.models.transunet import TransUNet, channels_last, convolution
from igrt_engine.projection.reference import read_projected
from igrt_engine.projection.separable import doubled

QUERIES = 32  # a side; the field has twice as many cells
_IMAGE_CHANNELS, _STATE_CHANNELS, _GRADIENT_CHANNELS = 6, 4, 6  # as `deformation.network_inputs` makes them
_OUTPUTS = (3, 1, 3 * 2**3)  # for each query: a smooth correction, its expected error, and one for each of its cells


@dataclass(frozen=True)
class GuidedConfig:
    """Numbers of channels. A weights file's card states any that differ from these."""

    stem: int = 32
    image_widths: Sequence[int] = (48, 64, 96, 128)  # at 64², 32², 16² and 8²
    query_widths: Sequence[int] = (48, 80, 128)  # at 32³, 16³ and 8³
    features: int = 16  # that a query reads from each view
    shifts: int = 4  # learned in-plane shifts that it reads too
    anatomy: int = 24  # that it gets from the estimate


class GuidedNetwork(nn.Module):
    def __init__(self, config: GuidedConfig) -> None:
        super().__init__()
        image_width, query_width = config.image_widths[0], config.query_widths[0]
        self.read_channels = [config.features, config.shifts, config.shifts]
        pooled = 2 * config.features + 3 * config.shifts + 2 * _GRADIENT_CHANNELS
        self.image_stem = nn.Sequential(
            convolution(2, _IMAGE_CHANNELS, config.stem),
            nn.ReLU(inplace=True),
            convolution(2, config.stem, image_width, 4, 2),
        )
        self.direction = nn.Linear(3, image_width)
        self.image_net = TransUNet(2, tuple(config.image_widths), 8**2)
        self.image_head = nn.Conv2d(image_width, sum(self.read_channels), 1)
        self.anatomy = convolution(3, _STATE_CHANNELS, config.anatomy, 2, 2)
        self.query_stem = convolution(3, config.anatomy + pooled, query_width, 1)
        self.query_net = TransUNet(3, tuple(config.query_widths), 8**3)
        self.head = nn.Conv3d(query_width, sum(_OUTPUTS), 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(
        self, images: Tensor, density: Tensor, field_mm: Tensor, gradients: Tensor, axes: Tensor, to_features: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The correction to the field, [batch, 3, 64³], and its expected error, [batch, 1, 32³], in millimetres.

        images [batch, view, 6, 128²] compare each X-ray with the estimate; density [batch, 1, 64³] is that estimate;
        gradients [batch, view, 6, 32³] say which way each view would move it; axes [batch, view, 3, 3] are each view's
        ahead, right and up; to_features [batch, view, 3, 4] projects a query's index onto a 64² feature map.
        """
        precision = self.head.weight.dtype
        ahead = axes[:, :, 0].flatten(0, 1).to(precision)
        maps = self.image_stem(channels_last(images.flatten(0, 1).to(precision)))
        maps = self.image_head(self.image_net(maps + self.direction(ahead)[..., None, None]))
        state = torch.cat([density.clamp(max=1.6), field_mm / 8], 1)
        answers = self.head(self.query_net(self.queries(maps, state, gradients, axes, to_features)))
        smooth, log_error, blocks = answers.split(_OUTPUTS, 1)
        blocks = blocks.unflatten(1, (3, 2, 2, 2)).permute(0, 1, 5, 2, 6, 3, 7, 4).reshape(field_mm.shape)
        return doubled(smooth.float().contiguous()).add(blocks, alpha=0.2), (0.3 * log_error.float().contiguous()).exp()

    def queries(self, maps: Tensor, state: Tensor, gradients: Tensor, axes: Tensor, to_features: Tensor) -> Tensor:
        """[batch, width, 32³]: what each query makes of the estimate, and of each view's maps where it projects."""
        precision = maps.dtype
        read = read_projected(maps.float().contiguous(), to_features.flatten(0, 1), (QUERIES,) * 3)
        features, across, along = read.to(precision).unflatten(0, axes.shape[:2]).split(self.read_channels, 2)
        # Learned in-plane shifts for each view, lifted into the patient's frame.
        _, right, up = axes.to(precision)[:, :, :, None, :, None, None, None].unbind(2)
        lifted = (across[:, :, :, None] * right + along[:, :, :, None] * up).sum(1).flatten(1, 2)
        gradients = gradients.to(precision)
        pooled = [features.amax(1), features.mean(1), lifted, gradients.mean(1), gradients.amax(1) - gradients.amin(1)]
        return self.query_stem(channels_last(torch.cat([self.anatomy(state.to(precision)).contiguous(), *pooled], 1)))
