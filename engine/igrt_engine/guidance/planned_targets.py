"""What can be known of each target before any X-ray: what carries it, and whether it casts a shadow."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from igrt_engine.deformation.constraints import corners_of
from igrt_engine.deformation.estimate import GuidedModel
from igrt_engine.deformation.tissue_priors import on_cells
from igrt_engine.domain import MatchRegion, Structure, Volume
from igrt_engine.geometry import Array
from igrt_engine.projection import Block, block_of
from igrt_engine.registration.region import Region, prepare_region
from igrt_engine.registration.shadow import tumour_in_lung
from igrt_engine.registration.skeleton import Skeleton
from igrt_engine.segmentation.enclosure import Cranium, lies_in_bone
from igrt_engine.segmentation.tissues import filled_in_slices

_SHADOW_STEP_MM = 1.0
_AROUND_ISOCENTRE_CC = 14.0  # a ball of 30 mm


@dataclass(frozen=True, eq=False)
class PreparedRegion:
    region: Region
    in_sharp_ct: Block  # its bone, to be left out of the background
    rigid: Tensor  # [64³]: the share of each cell of the field that moves with it
    rigid_corners_mm: Array  # [8, 3] in the cube's frame, of the box that holds those cells


@dataclass(frozen=True, eq=False)
class PreparedShadow:
    alone: Block  # the tumour's excess over lung, about its centroid
    in_sharp_ct: Block  # the same, to be left out of the background
    radius_mm: float


@dataclass(frozen=True, eq=False)
class PlannedTarget:
    structure: Structure
    breathes: bool
    carried_by: PreparedRegion | None  # if it lies in bone, or inside the skull
    shadow: PreparedShadow | None  # if it is a tumour in the lung

    @property
    def centroid_lps_mm(self) -> Array:
        return np.array(self.structure.centroid_lps_mm)


@dataclass(frozen=True, eq=False)
class Planner:
    """The opened CT, from which regions and shadows are cut."""

    ct: Volume
    skeleton: Skeleton
    guided: GuidedModel

    def region(self, place_lps_mm: Array, cranium: Cranium | None, chosen: MatchRegion | None = None) -> PreparedRegion:
        region, tissues = prepare_region(self.ct, self.skeleton, place_lps_mm, cranium, chosen), self.skeleton.tissues
        bone = filled_in_slices(tissues.bone & (region.share.hu > 0.5))
        around = ndimage.gaussian_filter(ndimage.binary_dilation(bone, iterations=2).astype(np.float32), 0.5)
        rigid = on_cells(Volume(around * ~tissues.lungs, tissues.grid), self.guided.cube.grid.binned(2))
        return PreparedRegion(
            region,
            self.guided.part_of_ct(region.coarse_bone, bone=True),
            self.skeleton.device.tensor(rigid),
            corners_of(rigid),
        )

    def target(self, structure: Structure, cranium: Cranium | None, matched: PreparedRegion) -> PlannedTarget:
        """A target in a bone that the couch does not align gets a match region of its own."""
        tissues, centroid = self.skeleton.tissues, np.array(structure.centroid_lps_mm)
        if cranium or lies_in_bone(tissues, centroid, structure.radius_mm):
            carrier = matched if matched.region.carries(centroid) else self.region(centroid, cranium)
            return PlannedTarget(structure, False, carrier, None)
        shadow = self._shadow(structure)
        return PlannedTarget(structure, bool(shadow) or self._breathes(centroid), None, shadow)

    def at_isocentre(self) -> PlannedTarget:
        """What implanted markers stand for in a plan that has no target."""
        isocentre = self.skeleton.placement.isocentre_lps_mm
        structure = Structure("Isocentre", (), isocentre, _AROUND_ISOCENTRE_CC)
        return PlannedTarget(structure, self._breathes(np.array(isocentre)), None, None)

    def _breathes(self, place_lps_mm: Array) -> bool:
        tissues = self.skeleton.tissues
        level = int(np.clip(np.rint(tissues.grid.to_index(place_lps_mm)[2]), 0, tissues.grid.shape[0] - 1))
        return bool(tissues.breathing[level] > 0.1)

    def _shadow(self, structure: Structure) -> PreparedShadow | None:
        tumour = tumour_in_lung(self.skeleton.ct, structure)
        if tumour is None:
            return None
        density = torch.from_numpy(tumour.excess_hu.hu / 1000).to(self.skeleton.device.place)
        alone = block_of(density, tumour.excess_hu.grid, tumour.centroid_lps_mm, _SHADOW_STEP_MM, endless=False)
        return PreparedShadow(alone, self.guided.part_of_ct(tumour.excess_hu, bone=False), tumour.radius_mm)
