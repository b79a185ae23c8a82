"""A pose carries the rays from their planned place to where they cross the planning CT today.

It is a [3, 4] matrix in millimetres, along LPS axes about the isocentre. Tensors hold several, as [guess, 3, 4].
"""

import math

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from igrt_engine.geometry import Array, Frame, Move, Placement, Transform, apply_affine
from igrt_engine.geometry.frames import affine

LEVER_MM = 100.0  # turns are solved for as arcs at this radius, so that all six unknowns are millimetres


def posed(pose: Tensor, ray_matrices: Tensor) -> Tensor:
    """The [guess * view, 3, 4] ray matrices of every view under every pose."""
    turned = pose[:, None, :, :3] @ ray_matrices
    return torch.cat([turned[..., :3], turned[..., 3:] + pose[:, None, :, 3:]], -1).flatten(0, 1)


def stepped(pose: Tensor, step: Tensor) -> Tensor:
    """The pose, then a [guess, 6] shift and small turn. The Cayley transform keeps the turn an exact rotation."""
    half, eye = step[:, None, 3:] / (2 * LEVER_MM), torch.eye(3, device=pose.device)
    cross = torch.linalg.cross(eye[None], half)
    turned = (eye + 2 * (cross + cross @ cross) / (1 + half.square().sum(-1, keepdim=True))) @ pose
    return torch.cat([turned[..., :3], turned[..., 3:] + step[:, :3, None]], -1)


def setup_error_of(pose: Array, placement: Placement) -> Move:
    """The rays move one way, so the patient has moved the other."""
    about = affine(np.eye(3), placement.isocentre_lps_mm)
    displacement = about @ np.linalg.inv(about @ affine(pose[:3, :3], pose[:3, 3]))
    return placement.setup_error(Transform(displacement, Frame.LPS, Frame.LPS))


def rigid_fit(places_mm: Array, moved_mm: Array) -> Array:
    """The pose that takes [point, 3] places nearest to where they have moved, whatever a few stray ones do."""
    weights = np.ones(len(places_mm))
    for _ in range(3):
        start, end = (weights @ each / weights.sum() for each in (places_mm, moved_mm))
        left, _, right = np.linalg.svd((moved_mm - end).T * weights @ (places_mm - start))  # Kabsch's method
        turn = left * [1, 1, np.linalg.det(left @ right)] @ right
        pose = np.column_stack([turn, end - turn @ start])
        weights = 1 / (1 + ((apply_affine(pose, places_mm) - moved_mm) ** 2).sum(1))
    return pose


def six_axes_of(pose: Array) -> Array:
    """Its shift, and its turn as an arc at LEVER_MM. The turn is less than a half turn."""
    sines = (pose[[2, 0, 1], [1, 2, 0]] - pose[[1, 2, 0], [2, 0, 1]]) / 2  # the axis, times the angle's sine
    angle = math.atan2(math.hypot(*sines), (pose[:, :3].trace() - 1) / 2)
    return np.concatenate([pose[:, 3], sines * (LEVER_MM * angle / math.sin(angle) if angle else 0.0)])


def pose_from(six_axes: Array) -> Array:
    return np.column_stack([Rotation.from_rotvec(six_axes[3:] / LEVER_MM).as_matrix(), six_axes[:3]])


def pose_of(setup_error: Move, placement: Placement) -> Array:
    about = affine(np.eye(3), placement.isocentre_lps_mm)
    return np.linalg.solve(placement.displacement(setup_error).matrix @ about, about)[:3]
