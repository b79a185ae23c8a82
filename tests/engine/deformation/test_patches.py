import numpy as np
import pytest
import torch

from igrt_engine.deformation.patches import patch_moments


@pytest.mark.parametrize("differentiated", [False, True])
@pytest.mark.parametrize("layers", [3, 20])
def test_a_patchs_normal_equations_are_those_of_its_own_pixels(layers, differentiated):
    random = np.random.default_rng(layers)
    bands, (residual, weight) = random.random((2, layers, 24, 24)), random.random((2, 2, 24, 24))
    given = [torch.tensor(each, dtype=torch.float32) for each in (bands, residual, weight)]
    found = patch_moments(given[0].requires_grad_(differentiated), *given[1:]).detach().view(2, 3, 3, -1, 2 * layers)
    columns = np.concatenate([*np.gradient(bands, axis=(3, 2)), residual[:, None]], 1) * weight[:, None]
    for view, row, column, pixels in ((0, 1, 1, np.s_[:, 8:16, 8:16]), (1, 0, 2, np.s_[:, 3:8, 16:21])):
        patch = columns[view][pixels].reshape(2 * layers + 1, -1)
        assert found[view, row, column].numpy() == pytest.approx(patch @ patch[:-1].T, abs=1e-4)
