"""What one frame of a sequence gives."""

from dataclasses import dataclass
from enum import StrEnum

from igrt_engine.domain.region import Place
from igrt_engine.domain.result import AnatomyChange, Basis, Target
from igrt_engine.geometry import Move, Placement


class Event(StrEnum):
    STARTED = "started"  # a whole result was worked out, and tracking starts from it
    SLIDE = "slide"  # the bones jumped
    IRREGULAR = "irregular"  # a target left its usual path or speed, as in a cough
    RESTARTING = "restarting"  # after a move, a whole result is being worked out and has yet to vouch for the frames


@dataclass(frozen=True)
class Fix:
    """Where the bones and the targets are in one frame. It is small, and holds no image."""

    time_s: float
    imagers: tuple[str, ...]  # the names of those that took the frame
    placement: Placement
    couch: Move  # the correction on bone
    couch_radius95_mm: float
    couch_axis_radii95_mm: Place  # along each axis of LPS, at the isocentre
    targets: tuple[Target, ...]
    axis_radii95_mm: tuple[Place, ...]  # for each target, along each axis of LPS
    depth_age_s: float  # since a view that crosses this one was taken: 0 for a pair, and infinite if there was none
    events: tuple[Event, ...] = ()
    changes: tuple[AnatomyChange, ...] = ()  # as the last whole result found them
    ms: float = 0.0  # from the images in memory to this answer

    @property
    def target(self) -> Target | None:
        return next(iter(self.targets), None)

    def on_bone(self, planned_lps_mm: Place) -> Place:
        """Where the bones carry a place of the planning CT."""
        x, y, z = self.placement.displacement(self.couch.inverse())(planned_lps_mm).tolist()
        return x, y, z

    @property
    def tracked(self) -> tuple[Target, ...]:
        """An inferred target only goes with the bones, so its place vouches for nothing."""
        return tuple(target for target in self.targets if target.basis is not Basis.INFERRED)
