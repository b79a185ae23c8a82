"""What `guide` asks of a model of today's anatomy."""

from dataclasses import dataclass
from typing import Protocol

from igrt_engine.deformation.cube import Squeezing
from igrt_engine.deformation.estimate import Estimate
from igrt_engine.domain import Volume
from igrt_engine.imaging.views import View
from igrt_engine.runtime.backend import Backend


class VolumeModel(Protocol):
    """Makes the volume that is shown. The couch and the targets never depend on it."""

    @property
    def runtime(self) -> Backend: ...

    @property
    def follows_tissue(self) -> bool:
        """Whether that volume is the planning CT deformed, so that contours and points can be carried into it."""

    def volume(self, views: tuple[View, ...], estimate: Estimate, field: Squeezing) -> Volume:
        """`field` is the estimate's, as it finally stands."""


@dataclass(frozen=True, eq=False)
class FromXraysAlone:
    """One of the papers' networks."""

    runtime: Backend
    follows_tissue = False

    def volume(self, views: tuple[View, ...], estimate: Estimate, field: Squeezing) -> Volume:
        from igrt_engine.reconstruction.learned import reconstruct_learned

        return reconstruct_learned(self.runtime, [view.radiograph for view in views], estimate.placement.lps_to_room())
