"""The guided network's working space: a 384 mm cube of the planning CT, seen by virtual panels.

Lengths are millimetres from the cube's centre along LPS axes. The CT stays still and the sources move.
"""

from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from igrt_engine.projection import DeformationField, Operators
from igrt_engine.projection.reference import lattice, sample
from igrt_engine.projection.volumes import lung_squeeze

SIDE_MM = 384.0
VOXELS = 128
FIELD = 64
PIXELS = 128
PANEL_MM = 307.2
VOXEL_MM, FIELD_MM = SIDE_MM / VOXELS, SIDE_MM / FIELD


@cache
def cells_to_mm(count: int, device: torch.device) -> Tensor:
    """[4, 4] from (column, row, slice) of the cube, divided into `count` cells a side, to millimetres."""
    matrix = torch.eye(4) * SIDE_MM / count
    matrix[:, 3] = torch.tensor([*[(SIDE_MM / count - SIDE_MM) / 2] * 3, 1])
    return matrix.to(device)


@cache
def mm_to_cells(count: int, device: torch.device) -> Tensor:
    return cells_to_mm(count, torch.device("cpu")).inverse()[:3].contiguous().to(device)


class Squeezing(NamedTuple):
    """A [3, 64³] field with what it does to the density of lung, so that this is worked out once."""

    field_mm: Tensor
    squeeze: Tensor

    @classmethod
    def of(cls, field_mm: Tensor) -> "Squeezing":
        return cls(field_mm, lung_squeeze(field_mm, FIELD_MM))


def deformation_of(field: Tensor | Squeezing, to_mm: Tensor | None = None) -> DeformationField:
    """A [3, 64³] field as a deformation of places in millimetres, or of indices that `to_mm` turns into them."""
    field_mm, squeeze = field if isinstance(field, Squeezing) else Squeezing.of(field)
    matrices = (mm_to_cells(count, field_mm.device) for count in (FIELD, FIELD // 2))
    to_field, to_squeeze = (matrix if to_mm is None else matrix @ to_mm for matrix in matrices)
    return DeformationField(field_mm, to_field, squeeze, to_squeeze, VOXEL_MM)


def deformed(planning: Tensor, field: Tensor | Squeezing, operators: Operators) -> Tensor:
    """The [128³] density under a [3, 64³] field."""
    return operators.warp(planning, deformation_of(field, cells_to_mm(VOXELS, planning.device)))


class Panels(NamedTuple):
    """Virtual panels through the isocentre, square to each source, with rows rising toward the head."""

    sources_mm: Tensor  # [view, 3]
    axes: Tensor  # [view, 3, 3]: unit vectors ahead, right and up
    distance_mm: Tensor  # [view, 1], from source to isocentre

    @classmethod
    def facing(cls, sources_mm: Tensor, isocentre_mm: Tensor) -> "Panels":
        toward = isocentre_mm - sources_mm
        ahead = F.normalize(toward, dim=-1)
        right = F.normalize(torch.stack([ahead[:, 1], -ahead[:, 0], 0 * ahead[:, 0]], -1), dim=-1)
        axes = torch.stack([ahead, right, torch.linalg.cross(right, ahead)], 1)
        return cls(sources_mm, axes, toward.norm(dim=-1, keepdim=True))

    def ray_matrices(self, pixels: int = PIXELS, side_mm: float = PANEL_MM) -> Tensor:
        ahead, right, up = self.axes.unbind(1)
        right, up = right * (side_mm / pixels), up * (side_mm / pixels)
        return torch.stack([right, up, ahead * self.distance_mm - (pixels - 1) / 2 * (right + up), self.sources_mm], -1)

    def read(
        self, ray_matrices: Tensor, sums: Tensor, pixels: int = PIXELS, side_mm: float = PANEL_MM
    ) -> tuple[Tensor, Tensor]:
        """Real panels onto these: the images, and which of their pixels can be used. `sums` are as in `View`."""
        across, down, first = ray_matrices[:, :, :3].unbind(2)
        pairs = (down, first), (first, across), (across, down)
        adjugate = torch.stack([torch.linalg.cross(*pair) for pair in pairs], 1)
        seen = lattice(adjugate @ self.ray_matrices(pixels, side_mm)[:, :, :3], (pixels, pixels))
        places = seen[..., :2] / seen[..., 2:]
        total, share = sample(sums, places, "border").unbind(1)
        on_panel = ((places > 0.25) & (places < sums.shape[-1] - 1.25)).all(-1)
        return 50 * total / share.clamp(min=0.5), on_panel & (share > 0.5)

    def to_pixel(self, cells: int, pixels: int = PIXELS, side_mm: float = PANEL_MM) -> Tensor:
        """[view, 3, 4] from the index of a cube of `cells` a side onto panels of `pixels` a side."""
        ahead, right, up = self.axes.unbind(1)
        depth = ahead / self.distance_mm
        column, row = (axis * (pixels / side_mm) + depth * ((pixels - 1) / 2) for axis in (right, up))
        linear = torch.stack([column, row, depth], 1)
        return torch.cat([linear, -linear @ self.sources_mm[..., None]], -1) @ cells_to_mm(cells, linear.device)
