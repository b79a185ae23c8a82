"""Acquire & Reconstruct: from an exposure to guidance, or to a refusal."""

from collections.abc import Callable
from dataclasses import replace

import torch
from numpy.typing import ArrayLike

from igrt_engine.deformation.rounds import AFRESH, FOLLOWING
from igrt_engine.domain import Exposure, Guidance, Provisional, Refusal
from igrt_engine.guidance import checks
from igrt_engine.guidance.assessment import assess
from igrt_engine.guidance.bones import match_bones
from igrt_engine.guidance.prepared import PreparedPatient
from igrt_engine.guidance.region import unbelievable
from igrt_engine.guidance.stopwatch import Stopwatch
from igrt_engine.guidance.targets import locate_targets
from igrt_engine.guidance.today import measure_today
from igrt_engine.imaging.views import line_integrals
from igrt_engine.runtime.backend import ONE_JOB
from igrt_engine.runtime.gpu import gpu_faults
from igrt_engine.runtime.threads import on_free_cores


@torch.no_grad()
def guide(
    prepared: PreparedPatient,
    exposure: Exposure,
    *,
    points_lps_mm: ArrayLike | None = None,
    previous: Guidance | Refusal | None = None,
    on_provisional: Callable[[Provisional], None] | None = None,
) -> Guidance | Refusal:
    """The couch correction, today's anatomy, and where the target and any planning points are.

    `previous` is this patient's last result when tracking; after a refusal the work starts afresh.
    `on_provisional` hears the couch figures early. Raises InputError for an exposure that contradicts the plan.
    """
    clock, points = Stopwatch(), checks.points_of(points_lps_mm)
    placement, device = checks.placement_of(exposure, prepared.patient), prepared.skeleton.device
    if not isinstance(previous, Guidance) or previous.placement != placement:
        previous = None
    with ONE_JOB, on_free_cores(), gpu_faults(prepared.backend):
        views = clock.lap("images", line_integrals(exposure, device.place, device.run))
        match = clock.lap("match", match_bones(prepared.skeleton, views, placement, prepared.criteria, previous))
        if isinstance(match, Refusal):
            return replace(match, timings_ms=clock.read())
        if on_provisional is not None:
            on_provisional(Provisional(match.setup_error.inverse()))
        schedule, start = (FOLLOWING, previous.anatomy) if previous and match.tracked else (AFRESH, None)
        estimate = clock.lap("anatomy", prepared.guided.estimate(views, placement, match.setup_error, schedule, start))
        today = clock.lap("region", measure_today(prepared, exposure, views, match, estimate))
        if refusal := unbelievable(prepared, today.couch):
            return replace(refusal, timings_ms=clock.read())
        findings = clock.lap("target", locate_targets(prepared, today))
        return replace(clock.lap("volume", assess(prepared, today, findings, points)), timings_ms=clock.read())
