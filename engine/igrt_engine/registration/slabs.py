"""A CT averaged along a beam into slabs, through which rays near that beam need a third as many samples."""

import math
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from igrt_engine.geometry import Array
from igrt_engine.projection import Block

# A ray 10° off the beam, as at a panel's edge, is then blurred by a third of a voxel: less than the voxels blur it.
_THICKNESS_VOXELS = 4.0
_COARSEST = 1.35  # times `voxel_mm`; coarser voxels, once slid, leave a pattern of their own in the DRR


def in_slabs(block: Block, beam: Array, voxel_mm: float) -> Block:
    """An endless block, for beams along the unit vector `beam`, and for DRRs with the detail of `voxel_mm`.

    It is the block itself if its voxels are much coarser than that, or if the beam crosses more slices than rows.
    As in the shear-warp factorisation, each plane of voxels is slid until the beam runs straight through them all.
    Within a slice the slabs are square to the beam, so that a ray a little off it still takes just one sample in each.
    """
    to_index, planes = block.to_index.cpu().double().numpy(), block.values.cpu().transpose(0, 1)
    per_mm = to_index[:, :3] @ beam
    if abs(per_mm[0]) > 1.05 * abs(per_mm[1]):  # it crosses the columns more squarely than the rows
        to_index, planes, per_mm = to_index[[1, 0, 2]], planes.transpose(0, 2).contiguous(), per_mm[[1, 0, 2]]
    if abs(per_mm[2]) > abs(per_mm[1]) or np.linalg.norm(to_index[:2, :3], axis=1).min() * _COARSEST * voxel_mm < 1:
        return block
    slopes, group = per_mm[[0, 2]] / per_mm[1], max(1, round(_THICKNESS_VOXELS * voxel_mm * abs(per_mm[1])))
    slides = (-slopes * np.arange(len(planes))[:, None]).round(4)
    slides -= slides.min(0)
    shear = np.eye(4)
    shear[[0, 2], 1], shear[[0, 2], 3] = -slopes, slides[0]
    to_sheared = shear @ np.vstack([to_index, [0, 0, 0, 1]])

    tilt = beam @ np.linalg.inv(to_sheared)[:3, 0] * per_mm[1]  # planes of depth for each column across
    corners = product((0, len(planes) - 1), (0, planes.shape[2]))
    depths = [plane + tilt * (slides[plane, 0] + column) for plane, column in corners]
    faces = torch.arange(math.floor(min(depths)), max(depths) + 2 * group, group)
    slabs = _sums_between(_running_sums(planes, slides), faces, tilt).div_(group).transpose(0, 1)
    # Rays that cross voxels aslant are blurred by them, and that blur keeps a DRR from aliasing.
    for axis, slope, slide in zip((2, 0), slopes, slides.T):
        slabs = _blurred(slabs, axis, slope**2 / 6 - np.mean(slide % 1 * (1 - slide % 1)))
    to_slabs = np.eye(4)
    to_slabs[1] = np.array([tilt, 1, 0, -float(faces[0]) - (group - 1) / 2]) / group
    index_to_mm = np.linalg.inv(to_slabs @ to_sheared)
    return Block.of(slabs.to(block.values.device), index_to_mm, group / abs(per_mm[1]), endless=True)


def _running_sums(planes: Tensor, slides: Array) -> Tensor:
    """Of [plane, slice, across], each slid across and along the slices. The first sum is of no planes."""
    (count, slices, width), (wider, longer) = planes.shape, np.ceil(slides.max(0)).astype(int).tolist()
    sums = torch.empty(count + 1, slices + longer, width + wider + 1)
    sums[0] = 0
    for number, (plane, (across, along)) in enumerate(zip(planes, slides.tolist())):
        if longer:
            plane = F.pad(plane[None], (0, 0, math.floor(along) + 1, longer - math.floor(along)), "replicate")[0]
            plane = torch.lerp(plane[1:], plane[:-1], along % 1)
        sums[number + 1] = sums[number]
        for first, share in ((math.floor(across), 1 - across % 1), (math.floor(across) + 1, across % 1)):
            if share:
                sums[number + 1, :, first : first + width].add_(plane, alpha=share)
    return sums


def _sums_between(running_sums: Tensor, faces: Tensor, tilt: float) -> Tensor:
    """A face crosses the first column at that plane, and each next column `tilt` planes sooner."""
    count, *shape = running_sums.shape
    places = (faces[:, None, None] - tilt * torch.arange(shape[1])).float().clamp(0, count - 1.001)
    before, after = (running_sums.gather(0, (places.long() + each).expand(-1, *shape)) for each in (0, 1))
    return before.lerp_(after, places % 1).diff(dim=0)


def _blurred(values: Tensor, axis: int, variance: float) -> Tensor:
    if variance <= 0:
        return values
    flow, blurred = values.diff(dim=axis) * (variance / 2), values.clone()
    blurred.narrow(axis, 0, flow.shape[axis]).add_(flow)
    blurred.narrow(axis, 1, flow.shape[axis]).sub_(flow)
    return blurred
