"""From a weights file to a network."""

import torch
from torch import nn

from igrt_engine.errors import InputError
from igrt_engine.models.guided import GuidedConfig, GuidedNetwork
from igrt_engine.models.names import GUIDED
from igrt_engine.models.presets import PRESETS, XTRANSCT
from igrt_engine.models.trans_cbct import TransCBCT, TransCBCTConfig
from igrt_engine.models.transunet import channels_last
from igrt_engine.models.weights import Card, Weights
from igrt_engine.models.xtransct import XTransCT, XTransCTConfig


def untrained(card: Card, guided: type[GuidedNetwork] = GuidedNetwork) -> nn.Module:
    try:
        if card.model == GUIDED:
            return guided(GuidedConfig(**card.config))
        if card.model == XTRANSCT:
            return XTransCT(XTransCTConfig(**card.config))
        if card.model in PRESETS:
            return TransCBCT(TransCBCTConfig(**card.config))
    except (TypeError, ValueError, AssertionError, RuntimeError) as error:
        raise InputError(f"these weights have a configuration that {card.model} does not take ({error})") from None
    raise InputError(f"these weights are for a model named {card.model!r}, which this release does not have")


def plain_network(weights: Weights, guided: type[GuidedNetwork] = GuidedNetwork) -> nn.Module:
    """Float32, as it was trained. It takes float32 tensors and gives a tuple of them."""
    network = untrained(weights.card, guided)
    try:
        network.load_state_dict(weights.tensors)
    except RuntimeError as error:
        raise InputError(f"these weights do not fit the {weights.card.model} network") from error
    return network.eval().requires_grad_(False)


def fast_network(weights: Weights, precision: torch.dtype, guided: type[GuidedNetwork] = GuidedNetwork) -> nn.Module:
    """The same function with batch norms folded away. Networks keep their geometry in float32 at any precision."""
    network = plain_network(weights, guided)
    for module in list(network.modules()):
        if isinstance(module, nn.Sequential) and len(module) > 1 and isinstance(module[0], nn.Conv2d | nn.Conv3d):
            convolution, norm = module[0], module[1]
            if isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d):
                module[0], module[1] = nn.utils.fuse_conv_bn_eval(convolution, norm), nn.Identity()
    for parameter in network.parameters():
        parameter.data = (channels_last(parameter.data) if parameter.ndim > 3 else parameter.data).to(precision)
    return network
