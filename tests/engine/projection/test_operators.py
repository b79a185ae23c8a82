from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from igrt_engine.geometry import Imager, Move, Placement, Position
from igrt_engine.geometry.frames import affine
from igrt_engine.projection import Block, DeformationField, ray_matrix, reference
from igrt_engine.projection.cpu import kernels
from igrt_engine.projection.operators import Layers

SHAPE = (9, 14)
seeds = st.integers(0, 10_000)


def scene(seed, endless=False):
    """A sheared, anisotropic block that some rays miss, seen from two directions."""
    rng = np.random.default_rng(seed)
    values = torch.from_numpy(rng.random(tuple(rng.integers(2, 24, 3)), np.float32))
    linear = np.diag(rng.uniform(4, 9, 3)) + rng.normal(0, 0.5, (3, 3))
    block = Block.of(values, affine(linear, -linear @ values.shape[::-1] / 2 + rng.normal(0, 9, 3)), 3.1, endless)
    to_room = Placement((0, 0, 0), Position.HFS).lps_to_room(Move(*rng.uniform(-25, 25, 6)))
    imagers = [Imager.on_gantry("", angle, 1000, 1500, SHAPE, (25, 21)) for angle in rng.uniform(0, 360, 2)]
    return block, torch.tensor(np.array([ray_matrix(each, to_room, np.zeros(3)) for each in imagers])).float()


@given(seeds, st.booleans())
def test_kernel_projects_as_the_reference_does(seed, endless):
    block, ray_matrices = scene(seed, endless)
    torch.testing.assert_close(
        kernels.project(block, ray_matrices, SHAPE), reference.project(block, ray_matrices, SHAPE), atol=5e-3, rtol=1e-4
    )


@given(seeds, st.booleans())
def test_kernel_slopes_equal_autograd(seed, endless):
    block, ray_matrices = scene(seed, endless)
    ours, plain = (each.project_with_jacobian(block, ray_matrices, SHAPE) for each in (kernels, reference))
    close = (ours - plain).abs() <= 1e-3 * plain.abs().amax((0, 2, 3), keepdim=True) + 1e-5
    assert close.float().mean() > 0.99  # a slope jumps where a sample rounds across a voxel's edge


@pytest.mark.parametrize("operators", [kernels, reference])
@given(seed=seeds, endless=st.booleans())
def test_back_projection_is_the_adjoint(operators, seed, endless):
    block, ray_matrices = scene(seed, endless)
    images = torch.rand(2, *SHAPE, generator=torch.Generator().manual_seed(seed))
    forward = float((operators.project(block, ray_matrices, SHAPE) * images).sum())
    backward = float((operators.back_project(images, block, ray_matrices) * block.values).sum())
    assert backward == pytest.approx(forward, rel=1e-4)


@pytest.mark.parametrize("operators", [kernels, reference])
def test_a_gaussian_ball_projects_to_its_closed_form(operators):
    centre, sigma = np.array([20.0, -10, 15]), 12.0
    z, y, x = np.mgrid[:81, :81, :81] * 2.0 - 80
    ball = np.exp(-((x - centre[0]) ** 2 + (y - centre[1]) ** 2 + (z - centre[2]) ** 2) / (2 * sigma**2))
    block = Block.of(torch.tensor(ball).float(), affine(2 * np.eye(3), -80), 2.0)
    source = np.array([0.0, -1000, 0])
    ray_matrices = torch.tensor([[[3.0, 0, -90, 0], [0, 0, 1500, -1000], [0, -3, 90, 0]]])
    rows, columns = np.mgrid[:61, :61]
    rays = np.stack([3.0 * columns - 90, np.full(rows.shape, 1500.0), 90 - 3.0 * rows], -1)
    miss = np.linalg.norm(np.cross(centre - source, rays), axis=-1) / np.linalg.norm(rays, axis=-1)
    expected = sigma * np.sqrt(2 * np.pi) * np.exp(-(miss**2) / (2 * sigma**2))
    np.testing.assert_allclose(
        operators.project(block, ray_matrices, (61, 61))[0], expected, atol=0.005 * expected.max()
    )


@given(seeds)
def test_kernel_warps_as_the_reference_does(seed):
    torch.manual_seed(seed)
    density, scale = 1.5 * torch.rand(7, 10, 21), torch.eye(3, 4) / 2 - 0.03
    deformation = DeformationField(3 * torch.randn(3, 4, 5, 11), scale, 0.2 * torch.randn(2, 3, 6), scale / 2, 1.5)
    torch.testing.assert_close(
        kernels.warp(density, deformation), reference.warp(density, deformation), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("operators", [kernels, reference])
def test_places_are_located_under_a_stretch_and_a_fold_widens_their_radius(operators):
    to_field, x = torch.eye(3, 4) / 10, 10.0 * torch.arange(8).expand(8, 8, 8)
    places = 20 + 30 * torch.rand(3, 21, generator=torch.manual_seed(0))
    found = operators.locate(torch.stack([x / 4, 0 * x + 3, 0 * x]), x / 10, to_field, places)
    expected = torch.stack([-0.2 * places[0], 0 * places[0] - 3, 0 * places[0], 0.08 * places[0]])  # x + x / 4 = p
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)
    leap = torch.stack([40.0 * (x > 35) - 20, 0 * x, 0 * x])
    assert operators.locate(leap, 0 * x, to_field, torch.full((3, 1), 33.0))[3] > 2


@given(seeds)
def test_kernel_projects_layers_as_the_reference_does(seed):
    torch.manual_seed(seed)
    (block, ray_matrices), to_field = scene(seed), torch.eye(3, 4) / 30 + torch.tensor([0, 0, 0, 2.0])
    deformation = DeformationField(9 * torch.randn(3, 4, 5, 6), to_field, 0.2 * torch.randn(2, 3, 3), to_field / 2, 1.0)
    ours, plain = (
        each.project_layers(block, deformation, Layers(4, 2, 3), ray_matrices, SHAPE) for each in (kernels, reference)
    )
    assert ((ours - plain).abs() < 0.02).float().mean() > 0.995  # a stretch's middle may round across a side


@pytest.mark.parametrize("operators", [kernels, reference])
def test_a_pulled_slab_lies_in_the_layers_at_its_depth(operators):
    slab = torch.zeros(4, 100, 4)
    slab[:, 55:70] = 1  # from 10 to 40 mm along the ray, and after the pull from 4 to 34
    block = Block.of(slab, affine(2 * np.eye(3), [-3, -99, -3]), 2.0)
    field = torch.tensor([0.0, 6, 0]).view(3, 1, 1, 1).expand(3, 2, 2, 2)
    deformation = DeformationField(field, torch.zeros(3, 4), torch.zeros(2, 2, 2), torch.zeros(3, 4), 2.0)
    ray_matrices = torch.tensor([[[1.0, 0, 0, 0], [0, 0, 1000, -1000], [0, 1, 0, 0]]])
    layers = operators.project_layers(block, deformation, Layers(4, 2, 3), ray_matrices, (1, 1))
    np.testing.assert_allclose(layers.flatten(), [0, 0, 8, 22], atol=1e-3)


@given(seeds)
def test_a_field_of_half_the_resolution_warps_as_the_reference_does(seed):
    torch.manual_seed(seed)
    cells, to_field = torch.randint(2, 20, (3,)).tolist(), torch.eye(3, 4) / 2 - torch.tensor([0, 0, 0, 0.25])
    deformation = DeformationField(3 * torch.randn(3, *cells), to_field, 0.2 * torch.randn(2, 3, 3), to_field / 8, 1.5)
    density = 1.5 * torch.rand([2 * size for size in cells])
    torch.testing.assert_close(*(each.warp(density, deformation) for each in (kernels, reference)), atol=1e-4, rtol=0)


@given(seeds, st.sampled_from([1, 2, 4]))
def test_kernel_descends_as_the_reference_does(seed, pool):
    torch.manual_seed(seed)
    density, images = torch.rand(8, 12, 20), torch.randn(2, 9, 11)
    to_pixel = torch.randn(2, 3, 4) * torch.tensor([[0.5], [0.5], [0.005]]) + torch.tensor([0, 0, 0, 1.0])
    ours, plain = (each.back_project_gradient(density, images, to_pixel, pool) for each in (kernels, reference))
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=0)


def test_wild_coordinates_stay_inside_the_array():
    block, ray_matrices = scene(1)
    assert not kernels.project(block, ray_matrices + torch.tensor([0, 0, 0, 1e9]), SHAPE).any()
    wild = torch.tensor([float("nan"), 1e30, -1e30]).view(3, 1, 1, 1).expand(3, 2, 2, 2)
    warped = kernels.warp(
        block.values, DeformationField(wild, torch.zeros(3, 4), torch.zeros(2, 2, 2), torch.zeros(3, 4), 1.0)
    )
    assert warped.max() <= block.values.max()


def test_an_array_too_thin_to_sample_is_refused():
    block, ray_matrices = scene(1)
    with pytest.raises(ValueError, match="cannot sample"):
        kernels.project(replace(block, values=torch.ones(4, 4, 1)), ray_matrices, SHAPE)
