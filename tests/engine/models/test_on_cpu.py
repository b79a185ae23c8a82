import pytest
import torch

from igrt_engine.models.build import fast_network
from igrt_engine.models.guided import GuidedConfig, GuidedNetwork
from igrt_engine.models.guided_cpu import GuidedNetworkOnCpu
from igrt_engine.models.names import weights_path
from igrt_engine.models.quantised import quantised
from igrt_engine.models.transunet import Residual, channels_last
from igrt_engine.models.weights import Card, Weights, read_weights
from igrt_engine.runtime import backend

x86 = pytest.mark.skipif(not torch.cpu._is_avx2_supported(), reason="integers are used on x86 alone")


@pytest.mark.parametrize("config", [{}, {"features": 5, "shifts": 3, "anatomy": 7, "query_widths": (20, 16, 16)}])
def test_the_compiled_queries_are_torchs(config):
    torch.manual_seed(0)
    sizes = GuidedConfig(**config)
    weights = Weights(Card("guided", "mm", 1, config), GuidedNetwork(sizes).state_dict(), (), torch.zeros(0), "")
    to_features = torch.tensor([[2.5, 0.3, 0, -9], [0, -0.2, 2.4, -3], [0, 0.004, 0, 1]]) + torch.rand(1, 2, 3, 4) / 500
    maps = torch.randn(2, sizes.features + 2 * sizes.shifts, 64, 64)
    given = maps, torch.randn(1, 4, 64, 64, 64), torch.randn(1, 2, 6, 32, 32, 32), torch.randn(1, 2, 3, 3), to_features
    plain, ours = (fast_network(weights, torch.float32, kind) for kind in (GuidedNetwork, GuidedNetworkOnCpu))
    assert torch.allclose(ours.queries(*given), plain.queries(*given), atol=2e-3)


@x86
@pytest.mark.parametrize("dims", [2, 3])
@torch.no_grad()
def test_integers_follow_a_map_that_is_far_stronger_or_fainter_than_the_typical_one(dims):
    torch.manual_seed(dims)
    plain, rounded = (torch.nn.Sequential(Residual(dims, 20)).eval() for _ in range(2))
    for part in ("first", "second"):
        fused = torch.nn.utils.fuse_conv_bn_eval(*getattr(plain[0], part))
        setattr(rounded[0], part, torch.nn.Sequential(fused))
    typical = channels_last(torch.randn(1, 20, *(9,) * dims))
    quantised(rounded, [typical])
    for strength in (0.02, 1, 300):
        maps = strength * torch.randn_like(typical)
        change = plain(maps) - maps
        assert (rounded(maps) - maps - change).abs().max() < 0.05 * change.abs().max()


@x86
def test_integers_are_used_only_while_they_give_the_stored_answer(monkeypatch):
    weights = read_weights(weights_path("guided"))
    assert backend._on_cpu(weights).arithmetic.startswith("int8")
    monkeypatch.setattr("igrt_engine.models.quantised._rounded", lambda steps: (steps / 16).round().to(torch.int8) * 16)
    assert "int8" not in backend._on_cpu(weights).arithmetic
