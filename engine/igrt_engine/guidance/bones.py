"""From X-rays to a match of the skeleton that can be believed, or a refusal."""

from igrt_engine.domain import Exposure, Guidance, Refusal
from igrt_engine.geometry import Placement
from igrt_engine.guidance.criteria import Criteria, MatchCriteria
from igrt_engine.guidance.plausibility import image_figures, implausible, unusable
from igrt_engine.imaging.views import View
from igrt_engine.registration.match import Match, match_skeleton
from igrt_engine.registration.pyramid import pyramid_of
from igrt_engine.registration.skeleton import Skeleton


def match_bones(
    skeleton: Skeleton,
    views: tuple[View, ...],
    placement: Placement,
    criteria: Criteria,
    previous: Guidance | None = None,
) -> Match | Refusal:
    """With `previous`, the search is skipped for as long as the bones agree as well as they did and stay near."""
    pyramid = pyramid_of(views, placement, skeleton.device)
    figures = image_figures(pyramid, skeleton.device)
    if refusal := unusable(pyramid.fine.names, figures, criteria.image):
        return refusal
    match = previous and match_skeleton(skeleton, pyramid, placement, placement.setup_error(previous.anatomy.rigid))
    if not (previous and match and _follows(match, previous, criteria.match)):
        match = match_skeleton(skeleton, pyramid, placement)
    exposure = Exposure(tuple(view.radiograph for view in views))
    return implausible(skeleton, match, figures, exposure, criteria.match) or match


def _follows(match: Match, previous: Guidance, criteria: MatchCriteria) -> bool:
    moved = match.setup_error.then(previous.placement.setup_error(previous.anatomy.rigid).inverse())
    return (
        abs(moved.shift_mm).max() < criteria.followed_mm
        and moved.angle_deg < criteria.followed_deg
        and match.on_bone > max(criteria.least_followed, criteria.followed_on_bone * previous.bone_agreement)
        and min(match.agreement) > criteria.followed_in_each_view * max(previous.agreement)
    )
