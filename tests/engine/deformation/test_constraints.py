"""A constraint that is worked out in its box, as on a CPU, gives what it gives over all cells, as on a GPU."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from igrt_engine.deformation import constraints
from igrt_engine.deformation.constraints import Box, TargetMove, UncertainField
from igrt_engine.geometry.frames import affine
from igrt_engine.projection.cpu import kernels
from igrt_engine.projection.transfers import uploaded_together

CPU = torch.device("cpu")


def noise(seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(3, 64, 64, 64, generator=generator), *torch.rand(2, 64, 64, 64, generator=generator)


def pose(rng):
    return affine(Rotation.from_rotvec(rng.normal(0, 0.1, 3)).as_matrix(), rng.normal(0, 15, 3))


@pytest.mark.parametrize("seed", range(6))
def test_a_regions_box_holds_all_that_it_changes(seed):
    rng, region, (field, radius, elsewhere) = np.random.default_rng(seed), torch.zeros(64, 64, 64), noise(seed)
    z, y, x = rng.integers(-12, 60, 3).clip(0)  # some lie on the cube's edge, beyond which they go on
    region[z : z + 9, y : y + 14, x : x + 6] = 1
    box = constraints.box_of_region(constraints.corners_of(region.numpy()), to_planning := pose(rng))
    given = field, radius, elsewhere, region, torch.tensor(to_planning[:3]).float()
    torch.testing.assert_close(*(constraints.with_rigid_bones(*given, each) for each in (box, Box())))
    assert box != Box()


@pytest.mark.parametrize("seed", range(6))
def test_a_targets_box_holds_all_that_it_changes(seed):
    rng, measured = np.random.default_rng(seed), seed % 3 > 0
    ends, sizes = rng.uniform(-190, 190, 3) + rng.normal(0, 6, (2, 3)), np.sort(rng.uniform(2, 35, 2))
    numbers = uploaded_together(CPU, pose(rng)[:3], ends, sizes, [2, 3], [measured, seed % 2])
    fields = []
    for box in (constraints.box_of_target(ends, *sizes), Box()):
        *field, bony = noise(seed)
        constraints.move_target(UncertainField(*field), bony, TargetMove(box, *numbers))
        fields.append(field)
    torch.testing.assert_close(*fields)
    assert torch.equal(field[0], noise(seed)[0]) != measured and field[1].max() >= 2


def test_unseen_motion_is_read_where_the_tissue_was_planned():
    unseen, field = torch.zeros(64, 64, 64), torch.zeros(3, 64, 64, 64)
    unseen[30, 20, 10], unseen[5, 5, 5], field[0], field[2] = 9, 0.3, 12, -6  # two cells along x, and one back along z
    moved = constraints.unseen_motion_mm(kernels, field, unseen)
    assert (moved[31, 20, 8], moved[6, 5, 3], moved.sum()) == pytest.approx((9, 0.3, 9.3))
