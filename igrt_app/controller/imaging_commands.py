"""Taking X-rays: one pair for a correction, or one frame after another."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from igrt_app.controller import frames
from igrt_app.controller.background import BackgroundWork
from igrt_app.controller.console_state import ConsoleState
from igrt_app.controller.frames import AnalysedFrame
from igrt_app.controller.imaging import AnalysedPair, Imaging
from igrt_app.controller.receiver import require_receiver
from igrt_app.controller.recording import XrayCounts
from igrt_app.controller.session import OtherViews, TreatmentSession
from igrt_app.state.monitoring import HoldCause
from igrt_app.state.review import Review
from igrt_app.worker.engine import EstimateVolume, ListSuitedModels
from igrt_engine.acquisition import Acquired, ImageSource, SourceStatus, live_source
from igrt_engine.domain import Provisional, Radiograph, Refusal
from igrt_engine.records import Purpose
from igrt_engine.review.residuals import organ_residuals

_PICTURES_S = 0.3
_FRAMES_IN_ALLOWED_AGE = 3


class ImagingCommands:
    def __init__(self, state: ConsoleState, work: BackgroundWork) -> None:
        self._state, self._work = state, work

    def acquire(self) -> None:
        if (session := self._state.session) and self._state.flow.begin_acquisition():
            work = partial(self._begin(session).acquire, self._purpose)
            self._work.start("Acquiring…", work, partial(self._finish, session))

    def match_again(self) -> None:
        """The last X-rays, with the match region and the exclusion regions as they are now."""
        session = self._state.session
        if session and (pair := session.last_pair) and self._state.flow.begin_acquisition(again=True):
            work = partial(self._begin(session, exposing=False).match_again, self._purpose, pair)
            self._work.start("Matching the same X-rays again…", work, partial(self._finish, session))

    def show_model(self, model: str) -> None:
        """Shows what one of the papers' models makes of the X-rays under review; with no name, the guided estimate."""
        state = self._state
        if not (session := state.session) or not session.acquired or not (result := state.flow.result):
            return
        views, request = (
            session.other_views,
            EstimateVolume(model, session.acquired.exposure.radiographs, result.placement),
        )
        views.chosen = model

        def fail(error: str) -> None:
            views.chosen = ""
            state.set_error(error)

        if model and model not in views.volumes:
            self._work.aside(lambda: self._work.engine.run(request), partial(views.volumes.__setitem__, model), fail)
        state.changed.emit()

    @property
    def _purpose(self) -> Purpose:
        return Purpose.VERIFY if self._state.flow.accepted else Purpose.SETUP

    def _finish(self, session: TreatmentSession, pair: AnalysedPair) -> None:
        state, result, exposure = self._state, pair.result, pair.acquired.exposure
        session.last_pair, session.acquisition_id, state.result_arrived_s = pair, pair.acquisition_id, pair.arrived_s
        views = session.other_views = OtherViews()
        self._work.wait_for(pair.acquisition_id)
        if isinstance(result, Refusal):
            state.flow.finish_acquisition(result, state.imaged_angle_deg)
            return
        steady = exposure.breath_hold or bool(result.target and result.target.excursion_mm)
        review = Review(result, state.room.couch, state.rooms.tolerance, breath_hold=steady)
        review.wants_target, review.organs = session.wants_target, organ_residuals(session.organs, result)
        review.set_angle_deg = None if session.replay else session.couch_angle_deg
        state.flow.finish_acquisition(review, result.placement.couch_angle_deg)
        request = ListSuitedModels(tuple(image.imager for image in exposure.radiographs), result.placement)
        self._work.aside(lambda: self._work.engine.run(request), partial(setattr, views, "models"), lambda _: None)

    def monitor(self) -> None:
        state = self._state
        if not (session := state.session) or state.interlock:
            return
        if not (monitor := state.flow.begin_monitoring(state.rooms.tolerance)):
            return

        def judge(frame: AnalysedFrame) -> bool:
            before, state.result_arrived_s = monitor.hold and monitor.hold.cause, frame.arrived_s
            monitor.add(frame.answer, frame.exposed_s, time.monotonic())
            state.frame_followed.emit()
            return before is HoldCause.NO_FRAME_YET

        # The simulator images a still patient only as often as the tolerance table asks.
        frame_s = frames.FRAME_S if monitor.gating else monitor.oldest_s / _FRAMES_IN_ALLOWED_AGE
        work = partial(frames.monitor, self._begin(session), frame_s, self._showing(session, judge))
        self._work.start("Monitoring…", work, lambda _: None)
        self._count_afterwards(session)

    def acquire_over_breaths(self) -> None:
        """A few seconds of frames in free breathing, for a correction that aims at the target's mean place."""
        if (session := self._state.session) and self._state.flow.begin_acquisition():
            session.acquired = session.last_pair = None
            imaging, on_frame = replace(self._begin(session, exposing=False), breath_hold=False), self._showing(session)
            work = partial(frames.set_up_over_breaths, imaging, self._purpose, on_frame)
            self._work.start("Following the target through two breaths…", work, partial(self._finish, session))
            self._count_afterwards(session)

    def _count_afterwards(self, session: TreatmentSession) -> None:
        """X-rays that were still unread when a run of frames ended reach only the records, so the count is theirs."""
        job = self._work.job

        def counted() -> XrayCounts:
            if job:
                job.thread.join()
            return session.recorder.xray_counts().result()

        def show(counts: XrayCounts) -> None:
            session.xray_counts = max(session.xray_counts, counts, key=lambda each: each.fraction)

        self._work.aside(counted, show, lambda _: None)

    def _showing(
        self, session: TreatmentSession, judge: Callable[[AnalysedFrame], bool] = lambda frame: False
    ) -> Callable[[AnalysedFrame], None]:
        """Every frame is counted and judged at once. The pictures show each imager's newest, a few times a second."""
        state, text, shown_s = self._state, "", -math.inf
        newest: dict[str, Radiograph] = {}

        def on_frame(frame: AnalysedFrame) -> None:
            nonlocal shown_s, text
            exposure, text = frame.shown.exposure, text or ("" if state.source_status else state.progress)
            session.last_exposure_s = time.time()
            session.xray_counts = session.xray_counts.plus(len(exposure.radiographs) + len(frame.shown.skipped))
            newest.update({image.imager.name: image for image in exposure.radiographs})
            if judge(frame) or state.source_status or time.monotonic() - shown_s > _PICTURES_S:
                images = tuple(newest[one.name] for one in state.room.imagers if one.name in newest)
                session.acquired = replace(frame.shown, exposure=replace(exposure, radiographs=images[:2]), skipped=())
                state.set_progress(frame.advice or text or "Following…")
                shown_s = time.monotonic()
                state.changed.emit()

        return on_frame

    def _begin(self, session: TreatmentSession, exposing: bool = True) -> Imaging:
        """Takes the last X-rays off the screen, and fixes all that the next ones depend on."""
        state, room, notifying = self._state, self._state.room, self._work.notifying
        if exposing:
            session.acquired = session.last_pair = None

        def source() -> ImageSource | None:
            if session.replay or (state.demo and not state.rehearsing):
                return session.replay
            require_receiver()
            session.source = session.source or live_source(room, session.recorder.store)
            return session.source

        def waiting(status: SourceStatus) -> None:
            state.set_progress(status.text, status)

        def exposed(acquired: Acquired) -> None:
            session.acquired = acquired
            if exposing:
                session.last_exposure_s = time.time()
                session.xray_counts = session.xray_counts.plus(len(acquired.exposure.radiographs))
                state.set_progress("Reconstructing…")

        def matched(provisional: Provisional) -> None:
            state.flow.provisional = room.couch.split(provisional.couch)[0]

        return Imaging(
            engine=self._work.engine,
            patient=session.patient,
            recorder=session.recorder,
            room=room,
            region=session.region,
            markers=session.markers,
            couch_angle_deg=session.couch_angle_deg,
            breath_hold=session.breath_hold,
            source=source,
            scenario=lambda: state.scenario,
            on_status=notifying(waiting),
            on_exposure=notifying(exposed),
            on_provisional=notifying(matched),
        )
