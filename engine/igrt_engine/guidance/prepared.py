"""A patient, opened: everything that can be worked out before the X-rays is."""

from dataclasses import dataclass

from igrt_engine.deformation.estimate import GuidedModel
from igrt_engine.deformation.tissue_priors import TissuePriors
from igrt_engine.domain import Patient
from igrt_engine.guidance.anatomy_models import VolumeModel
from igrt_engine.guidance.criteria import Criteria
from igrt_engine.guidance.planned_targets import PlannedTarget, PreparedRegion
from igrt_engine.registration.skeleton import Skeleton
from igrt_engine.runtime.backend import Backend


@dataclass(frozen=True, eq=False)
class PreparedPatient:
    patient: Patient
    criteria: Criteria
    skeleton: Skeleton
    guided: GuidedModel
    volume_model: VolumeModel  # the guided model again, unless one of the papers' was asked for
    priors: TissuePriors
    region: PreparedRegion  # the bone that the couch correction aligns
    targets: tuple[PlannedTarget, ...]  # none for the papers' models

    @property
    def regions(self) -> tuple[PreparedRegion, ...]:
        """The one that the couch aligns, and any other that carries a target."""
        return tuple(dict.fromkeys([self.region, *(each.carried_by for each in self.targets if each.carried_by)]))

    @property
    def runtime(self) -> Backend:
        return self.volume_model.runtime

    @property
    def model(self) -> str:
        return self.runtime.weights.card.model

    @property
    def backend(self) -> str:
        return self.runtime.name

    @property
    def backend_reason(self) -> str:
        return self.runtime.reason
