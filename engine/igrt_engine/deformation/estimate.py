"""Today's anatomy by the guided network: rounds of re-projecting, comparing and correcting a deformation field."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from igrt_engine.deformation.background import Background, drrs_of_part, rays_for
from igrt_engine.deformation.cube import FIELD, VOXELS, Squeezing, deformation_of, deformed
from igrt_engine.deformation.network_inputs import NetworkInputs, Observed, compare, observe
from igrt_engine.deformation.on_device import VolumeOnDevice, field_on
from igrt_engine.deformation.prepared import Cube
from igrt_engine.deformation.refinement import Sightlines, refine
from igrt_engine.deformation.rounds import AFRESH, Progress, Schedule, corrected
from igrt_engine.deformation.unexplained import BROAD_PIXELS, unexplained
from igrt_engine.deformation.unfollowed import Unfollowed
from igrt_engine.domain import Anatomy, Volume
from igrt_engine.geometry import Array, Grid, Move, Placement, Transform
from igrt_engine.geometry.frames import affine
from igrt_engine.geometry.move import turn
from igrt_engine.imaging.filters import blur
from igrt_engine.imaging.views import View
from igrt_engine.imaging.window import Window
from igrt_engine.projection import Block, Operators, block_of, ray_matrix
from igrt_engine.projection.materials import BONE_CONTRAST
from igrt_engine.projection.separable import doubled
from igrt_engine.runtime.backend import Backend

_NETWORK_BLUR_MM, _REFINEMENT_BLUR_MM = 0.8, 0.3  # against aliasing, before the X-rays go onto virtual panels


@dataclass(frozen=True, eq=False)
class Estimate:
    """A deformation field on its way to being an `Anatomy`. Tensors are on the device, in the cube's frame."""

    placement: Placement
    setup_error: Move  # of the whole skeleton, which the field adds to
    field_mm: Tensor  # [3, 64³]
    expected_error_mm: Tensor  # [64³], by the network's own account
    unfollowed: Unfollowed
    agreement: Tensor  # [view]: the weighted NCC of each X-ray with the deformed CT
    broad_images: Tensor  # as in `Unexplained`
    to_broad_pixel: Tensor  # [view, 3, 4] from the cube's voxels

    @cached_property
    def rigid(self) -> Transform:
        return self.placement.displacement(self.setup_error)


@dataclass(frozen=True, eq=False)
class GuidedModel:
    cube: Cube
    runtime: Backend
    follows_tissue = True

    def estimate(
        self,
        views: tuple[View, ...],
        placement: Placement,
        setup_error: Move,
        schedule: Schedule = AFRESH,
        start: Anatomy | None = None,
    ) -> Estimate:
        cube, device = self.cube, self.runtime.device
        operators, rays = device.operators, device.tensor(self._ray_matrices(views, placement, setup_error))
        sums = tuple(view.sums for view in views)
        observed, seen = device.run(_observed, operators, cube, rays, sums, _blurs_px(views, _NETWORK_BLUR_MM))
        field = self._undeformed if start is None else schedule.remembered * field_on(device, start)
        progress: Progress | None = None
        for this in schedule.rounds:
            inputs = device.run(_compared, operators, cube, field, observed, start is None and progress is None)
            progress = device.run(corrected, field, progress, self.runtime.network(*inputs), inputs.density, this)
            field = progress.field_mm
            if device.knows(progress.settled):
                break
        assert progress is not None
        given = progress, seen, rays, sums, _blurs_px(views, _REFINEMENT_BLUR_MM), observed, schedule.refinement_passes
        field, expected_error, unfollowed, agreement, broad, to_pixel = device.run(_finished, operators, cube, *given)
        left = agreement[: len(views)], broad[:, : len(views)], to_pixel
        return Estimate(placement, setup_error, field, expected_error, unfollowed, *left)

    def volume(self, views: tuple[View, ...], estimate: Estimate, field: Squeezing) -> Volume:
        device = self.runtime.device
        hu = device.run(_deformed_hu, device.operators, self.cube, field)
        return VolumeOnDevice(hu, self.cube.grid.moved(estimate.rigid))

    def part_of_ct(self, excess_hu: Volume, bone: bool) -> Block:
        """A part of the sharp CT, on that CT's own voxels, for `project`."""
        density = F.pad(self.runtime.device.tensor(excess_hu.hu), (1,) * 4) * ((1 + bone * BONE_CONTRAST) / 1000)
        slices, rows, columns = density.shape
        grid = Grid((slices, rows, columns), excess_hu.grid.index_to_lps @ affine(np.eye(3), [-1, -1, 0]))
        return block_of(density, grid, self.cube.centre_lps_mm, self.cube.sharp.step_mm)

    def background(self, field: Squeezing, window: Window, without: Block, rays_apart_mm: float) -> Background:
        rays = rays_for(window.cutting.pixels, window.pixel_mm, rays_apart_mm)
        return Background(self.cube.sharp, without, field, window.ray_matrices(self.cube.centre_lps_mm), rays)

    def project(self, field_mm: Tensor, window: Window, without: Block) -> Tensor:
        """[view, n, n]: the sharp DRRs of today's anatomy in a window, without one part of it."""
        background = self.background(Squeezing.of(field_mm), window, without, window.pixel_mm)
        return background.drrs(self.runtime.device.operators, window.cutting.pixels)

    def project_part(self, field_mm: Tensor, window: Window, part: Block) -> Tensor:
        """The DRRs of such a part alone."""
        rays, operators = window.ray_matrices(self.cube.centre_lps_mm), self.runtime.device.operators
        return drrs_of_part(operators, part, deformation_of(field_mm), rays, window.cutting.pixels)

    @cached_property
    def _undeformed(self) -> Tensor:
        return torch.zeros(3, FIELD, FIELD, FIELD, device=self.runtime.device.place)

    def _ray_matrices(self, views: tuple[View, ...], placement: Placement, setup_error: Move) -> Array:
        """The network knows a blocked imager as a second view, square to the first, that is blank."""
        to_room = placement.lps_to_room(setup_error)
        matrices = [ray_matrix(view.imager, to_room, self.cube.centre_lps_mm) for view in views]
        return np.array(matrices if len(views) > 1 else [*matrices, turn(2, 90) @ matrices[0]])


def _observed(
    operators: Operators, cube: Cube, rays: Tensor, sums: tuple[Tensor, ...], blurs_px: tuple[float, ...]
) -> tuple[Observed, Sightlines]:
    """The fine round rounds its sightlines to nodes. They are made here, so that it gets the same ones fused or not."""
    observed = observe(operators, cube, rays, _blurred(sums, blurs_px))
    return observed, Sightlines.through(observed.panels)


def _compared(
    operators: Operators, cube: Cube, field_mm: Tensor, observed: Observed, undeformed: bool
) -> NetworkInputs:
    density = cube.planning.values if undeformed else deformed(cube.planning.values, field_mm, operators)
    return compare(operators, cube.planning, field_mm, density, observed)


def _finished(
    operators: Operators,
    cube: Cube,
    progress: Progress,
    seen: Sightlines,
    rays: Tensor,
    sums: tuple[Tensor, ...],
    blurs_px: tuple[float, ...],
    observed: Observed,
    passes: int,
) -> tuple[Tensor, Tensor, Unfollowed, Tensor, Tensor, Tensor]:
    """The fine round, if it has any passes, and what the field then leaves unexplained: the maps of an `Estimate`."""
    field_mm, error_mm = progress.field_mm, doubled(progress.expected_error_mm)
    if passes:
        given = field_mm, error_mm, progress.density, seen, rays, _blurred(sums, blurs_px)
        field_mm, unfollowed = refine(operators, cube.sharp, *given, observed.weights, passes)
    else:
        unfollowed = Unfollowed.nowhere(error_mm)
    left = unexplained(operators, cube.planning, deformed(cube.planning.values, field_mm, operators), observed)
    return field_mm, error_mm, unfollowed, *left, observed.panels.to_pixel(VOXELS, BROAD_PIXELS)


def _deformed_hu(operators: Operators, cube: Cube, field: Squeezing) -> Tensor:
    return deformed(cube.planning.values, field, operators).sub_(1).mul_(1000)


def _blurs_px(views: tuple[View, ...], sigma_mm: float) -> tuple[float, ...]:
    return tuple(max(0.3, round(sigma_mm / float(view.imager.pixel_at_isocentre_mm.mean()), 1)) for view in views)


def _blurred(sums: tuple[Tensor, ...], blurs_px: tuple[float, ...]) -> Tensor:
    blurred = list(map(blur, sums, blurs_px))
    return torch.stack(blurred if len(sums) > 1 else [*blurred, torch.zeros_like(blurred[0])])
