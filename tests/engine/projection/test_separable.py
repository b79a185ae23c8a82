import numpy as np
import pytest
import torch
import torch.nn.functional as F

from igrt_engine.projection.separable import doubled, filtered, halved, suits_cpu_loops


def banded(random, new, old):
    near = abs(np.arange(new)[:, None] * old / new - np.arange(old)) < random.uniform(0, 9)
    return random.normal(size=(new, old)) * near * (random.random((new, 1)) < 0.9)


@pytest.mark.parametrize("seed", range(12))
def test_banded_matrices_of_any_shape_act_as_numpy_multiplies_them(seed):
    random = np.random.default_rng(seed)
    old, new = random.integers(1, 40, (2, 3))
    matrices = [banded(random, *sizes) for sizes in zip(new, old)]
    values = random.normal(size=(2, *old))
    given = [torch.tensor(each, dtype=torch.float32) for each in (values, *matrices)]
    in_three = np.einsum("nzyx,az,by,cx->nabc", values, *matrices, optimize=True)
    assert filtered(*given).numpy() == pytest.approx(in_three, abs=1e-3)
    assert filtered(given[0], *given[2:]).numpy() == pytest.approx(matrices[1] @ values @ matrices[2].T, abs=1e-3)
    assert filtered(given[0].requires_grad_(), *given[1:]).detach().numpy() == pytest.approx(in_three, abs=1e-3)


@pytest.mark.parametrize("differentiated", [False, True])
def test_halving_and_doubling_are_torchs(differentiated):
    volumes = torch.rand(2, 5, 18, 35, generator=torch.Generator().manual_seed(0)).requires_grad_(differentiated)
    assert suits_cpu_loops(volumes) != differentiated
    assert torch.allclose(halved(volumes), F.avg_pool3d(volumes, 2), atol=1e-6)
    assert torch.allclose(
        doubled(volumes), F.interpolate(volumes[None], scale_factor=2.0, mode="trilinear")[0], atol=1e-6
    )


def test_a_matrix_of_another_size_is_refused_before_the_loops_read_it():
    with pytest.raises(ValueError, match="do not fit"):
        filtered(torch.ones(4, 5), torch.eye(4), torch.eye(6))
