"""The six-axis match of one region of bone, against a background of all else that the X-rays show.

The background is the deformed planning CT without that bone, and it stays still. Poses are about the region's centre,
and add to the match of the whole skeleton.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from igrt_engine.deformation.background import Background
from igrt_engine.geometry import Array
from igrt_engine.imaging.filters import blur, rebin, weighted_blur
from igrt_engine.imaging.similarity import Band, band_pass, weighted_mean
from igrt_engine.imaging.window import Cutting, Window
from igrt_engine.projection import Block, Operators
from igrt_engine.projection.materials import BONE_CONTRAST
from igrt_engine.projection.scan_ends import weights_within_scan
from igrt_engine.projection.transfers import downloaded
from igrt_engine.registration.gauss_newton import (
    Iterate,
    Linearisation,
    Rendered,
    agreement,
    edge_strength,
    extrapolated,
    residual_of,
    step_against,
)
from igrt_engine.registration.pose import LEVER_MM, posed
from igrt_engine.registration.region import Region
from igrt_engine.registration.search import search
from igrt_engine.registration.skeleton import FADE_MM, Skeleton
from igrt_engine.runtime.backend import Device

BAND_MM = (0.7, 2.2)
_PATCHES, _NOISE_PIXELS = 8, 4
# A turn renders the bone once. For its later steps those DRRs are extrapolated along their Jacobian.
_STEPS, _STEPS_BY_ITSELF = 2, 3


@dataclass(frozen=True, eq=False)
class RegionFit:
    pose: Array  # [3, 4]
    covariance: Array  # [6, 6], of a shift and of a turn as an arc at LEVER_MM
    on_bone: float
    settled: bool
    contrast: Array  # [view]: how dark this bone's shadow is where the pose puts it, as a share of what the CT predicts
    contrast_error: Array
    noise_share: (
        Array  # [view]: of the X-ray's detail over that bone, which is most of it where few photons get through
    )
    in_view: Array  # [view]: the share of its edges that lie on pixels that can be used


class Turns(NamedTuple):
    as_rivals: int  # after which the best of several starts has shown itself, and goes on alone
    most: int
    settled_pixels: float = 0.4  # a turn that moves the region's rim less is the last


class _Unfiltered(NamedTuple):
    """What a `_Scene` is made from. The first turn makes it, which on a GPU shares that turn's kernels."""

    cutting: Cutting
    background: Background
    ends: Block  # of the scan
    rays: Tensor  # about the isocentre


class _Scene(NamedTuple):
    """What no pose changes. Each is [view, n, n], and the first three are band-passed."""

    xrays: Tensor
    noise: Tensor
    behind: Tensor
    mask: Tensor
    weights: Tensor  # that, falling where a ray leaves the scan


class _Turn(NamedTuple):
    step: Iterate  # its last
    at: Rendered  # extrapolated to the pose after that
    unsettled: Tensor  # [guess], 1 or 0


def fit_region(
    skeleton: Skeleton,
    region: Region,
    window: Window,
    background: Background,
    starts: Array,
    turns: Turns,
) -> RegionFit:
    """`starts` are [guess, 3, 4] poses."""
    device, isocentre = skeleton.device, np.array(skeleton.placement.isocentre_lps_mm)
    scene: _Scene | _Unfiltered = _Unfiltered(window.cutting, background, skeleton.ends, window.ray_matrices(isocentre))
    rays, poses, band = window.ray_matrices(region.centre_lps_mm), device.tensor(starts), window.band(BAND_MM)
    per_axis = device.tensor(np.repeat([1, region.radius_mm / LEVER_MM], 3) / (turns.settled_pixels * window.pixel_mm))
    steps = _STEPS_BY_ITSELF if region.by_itself else _STEPS
    for done in range(1, turns.most + 1):
        scene, turn = device.run(_turned, device.operators, region.bone, steps, scene, poses, rays, band, per_axis)
        poses = turn.step.pose
        if done < turns.as_rivals if len(poses) > 1 else done < turns.most and device.knows(turn.unsettled):
            continue
        fitted = turn.step.pose, turn.step.covariance, turn.step.taken, turn.unsettled
        figures = downloaded(*device.run(_judged, scene, turn.at), *fitted)
        on_bone, shown, pose, covariance, last, unsettled = (
            each[figures[0].argmax()].astype(float) for each in figures
        )
        if not unsettled:
            break
        poses = device.tensor(pose[None])
    return RegionFit(pose, covariance + np.outer(last, last), float(on_bone), not unsettled, *shown)


def _turned(
    operators: Operators,
    bone: Block,
    steps: int,
    scene: _Scene | _Unfiltered,
    poses: Tensor,
    rays: Tensor,
    band: Band,
    per_axis: Tensor,
) -> tuple[_Scene, _Turn]:
    """`per_axis` scales a step of the six axes, so that one whose length is under 1 has settled."""
    if isinstance(scene, _Unfiltered):
        scene = _filtered(operators, scene, band)
    at, step = _linearise(operators, bone, poses, rays, scene.mask, scene.behind, band), Iterate.before_first(poses)
    weights, moved = scene.weights.expand_as(at.drrs), step.taken
    residual = residual_of(scene.xrays, at.drrs, weights)
    for number in range(steps):
        step = step_against(step, extrapolated(residual, at.jacobian, -moved) if number else residual, weights, at)
        moved = moved + step.taken
    bones = extrapolated(at.bones, at.jacobian, moved)
    unsettled = ((moved * per_axis).norm(dim=1) > 1).float()
    return scene, _Turn(step, Rendered(scene.behind + bones, at.bone_edges, bones), unsettled)


def _filtered(operators: Operators, given: _Unfiltered, band: Band) -> _Scene:
    """Anatomy is smooth, so only noise stays in the band once every other column has changed its sign."""
    (images, mask), pixels = given.cutting.images_and_mask(), given.cutting.pixels
    signs = 1 - 2 * (torch.arange(pixels, device=images.device) % 2)
    finest = (images - weighted_blur(images, mask, 1.0)) * signs
    xrays, behind = band_pass(torch.stack([images, given.background.drrs(operators, pixels)]), mask, band)
    weights = mask * weights_within_scan(operators, given.ends, given.rays, pixels, FADE_MM)
    return _Scene(xrays, band_pass(finest, mask, band), behind, mask, weights)


def _judged(scene: _Scene, at: Rendered) -> tuple[Tensor, Tensor]:
    return agreement(scene.xrays, scene.weights.expand_as(at.drrs), at).on_bone, _shown(scene, at)


def _shown(scene: _Scene, at: Rendered) -> Tensor:
    """[guess, 4, view], as in `RegionFit`: the regression of what the background leaves on the bone's own DRR.

    Its standard error is a sandwich estimate, from the scatter among patches of the window.
    """
    xrays, mask = scene.xrays, scene.mask
    residual, energy = residual_of(xrays, at.drrs, mask), (mask * at.bones**2).mean((2, 3), keepdim=True) + 1e-9
    missing = (mask * residual * at.bones).mean((2, 3), keepdim=True) / energy
    votes = rebin(mask * (residual - missing * at.bones) * at.bones / energy, (_PATCHES, _PATCHES))
    error = votes.square().mean((2, 3), keepdim=True).sqrt() / _PATCHES
    powers = blur(torch.stack([scene.noise, xrays]).square(), _NOISE_PIXELS) + 1e-12
    noisy = weighted_mean((powers[0] / powers[1]).clamp(max=1), mask * at.bones**2)
    return torch.stack([1 + missing, error, noisy, weighted_mean(mask, at.bone_edges)], 1)[..., 0, 0]


def search_region(device: Device, region: Region, window: Window, reach_mm: float) -> Array:
    """[guess, 3, 4]: the likeliest shifts of that bone, wherever the rest of the skeleton is."""
    rays, size, centre = window.ray_matrices(region.centre_lps_mm), window.mask.shape[-1], region.centre_lps_mm
    unmoved, everywhere = device.tensor(np.eye(3, 4)[None]), window.mask.new_ones(len(rays), 2 * size, 2 * size)
    given = unmoved, rays, device.tensor(window.pixels_per_mm(centre)), reach_mm, everywhere
    guesses = device.run(search, device.operators, region.bone, *given, window.images[None], window.mask[None])
    return guesses.poses[0].cpu().double().numpy()


def _linearise(
    operators: Operators, bone: Block, pose: Tensor, rays: Tensor, mask: Tensor, behind: Tensor, band: Band
) -> Linearisation:
    images = operators.project_with_jacobian(bone, posed(pose, rays), (mask.shape[-2], mask.shape[-1]))
    images = (1 + BONE_CONTRAST) * torch.cat([images[:, :4], images[:, 4:] / LEVER_MM], 1)
    drrs, jacobian = band_pass(images.unflatten(0, (len(pose), -1)), mask[:, None], band).split([1, 6], 2)
    return Linearisation(behind + drrs[:, :, 0], jacobian, jacobian, edge_strength(jacobian), drrs[:, :, 0])
