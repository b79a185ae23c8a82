import numpy as np
import torch

from igrt_engine.deformation.background import Background, rays_for
from igrt_engine.deformation.cube import Squeezing
from igrt_engine.geometry import Imager, Placement, Position
from igrt_engine.geometry.frames import affine
from igrt_engine.imaging.filters import blur_cubes
from igrt_engine.projection import Block, ray_matrix
from igrt_engine.projection.cpu import kernels


def test_fewer_rays_are_cast_only_where_pixels_are_finer_than_the_ct_and_give_the_same_drrs():
    assert [rays_for(96, pixel_mm, 1.5) for pixel_mm in (0.56, 0.75, 0.8, 1.4, 2.5)] == [48, 48, 64, 96, 96]
    values = (
        blur_cubes(torch.rand(60, 60, 60, generator=torch.manual_seed(0)), 1.0) + torch.arange(60)[:, None, None] / 9
    )
    ct, nothing = (Block.of(each, affine(2 * np.eye(3), -59), 2.0, True) for each in (values, 0 * values))
    imager, to_room = Imager.on_gantry("", 0, 1000, 1500, (96, 96), (1.1, 1.1)), Placement((0, 0, 0), Position.HFS)
    matrices = torch.tensor(ray_matrix(imager, to_room.lps_to_room(), np.zeros(3)))[None].float()
    still = Squeezing.of(torch.zeros(3, 64, 64, 64))
    few, every = (Background(ct, nothing, still, matrices, n).drrs(kernels, 96) for n in (48, 96))
    assert (few - every).abs().max() < 0.5 and every.diff(dim=1).abs().mean() > 4
