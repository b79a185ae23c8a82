"""What the couch panel shows in place of figures: the steps before and after, a refusal, and the beam."""

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QFont, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from igrt_app.controller.console_state import ConsoleState
from igrt_app.state import words
from igrt_app.state.first_use import first_steps
from igrt_app.state.monitoring import LATE_S, MotionMonitor
from igrt_app.state.workflow import Step
from igrt_app.theme import palette
from igrt_app.widgets import Label, Notice, column, row
from igrt_engine.domain import Cause

_CAUSES = {
    Cause.BLANK: "Blank image",
    Cause.REPEATED: "Repeated image",
    Cause.SWAPPED: "Images swapped",
    Cause.MIRRORED: "Image mirrored",
    Cause.INVERTED: "Image inverted",
    Cause.OUT_OF_RANGE: "Patient out of range",
    Cause.MISMATCH: "Images do not fit the plan",
    Cause.MOVED: "The two views disagree",
    Cause.COUCH_ANGLE: "Another couch angle",
    Cause.UNCERTAIN: "Too uncertain",
}


class Stepper(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.step = Step.PATIENT
        self.setFixedHeight(self.fontMetrics().height() + 8)

    def show_step(self, step: Step) -> None:
        self.step = step
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            font, width = QFont(self.font()), (self.width() + 3) / len(Step)
            font.setPixelSize(font.pixelSize() - 2)
            for number, step in enumerate(Step):
                now, past = step is self.step, step < self.step
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(QColor(palette.ACCENT if now else "#27597f" if past else palette.BORDER))
                painter.drawRoundedRect(QRectF(number * width, 0, width - 3, 4), 2, 2)
                font.setWeight(QFont.Weight.DemiBold if now else QFont.Weight.Normal)
                painter.setFont(font)
                painter.setPen(palette.TEXT if now else palette.MUTED)
                box = QRectF(number * width - 4, 5, width + 5, self.height() - 5)
                painter.drawText(box, Qt.AlignmentFlag.AlignCenter, step.name.title())


class MessageCard(QWidget):
    """A refusal, or the words for a step that has no figures."""

    def __init__(self, state: ConsoleState) -> None:
        super().__init__()
        self.state = state
        self.title, self.text = Label(role="title", wrap=True), Label(role="heading", wrap=True)
        self.text.setProperty("plain", True)
        self.setLayout(column(self.title, self.text, None, spacing=10, margin=4))

    def refresh(self) -> None:
        flow, session = self.state.flow, self.state.session
        if flow.refusal:
            title, text = _CAUSES.get(flow.refusal.cause, "Refused"), flow.refusal.reason
        elif flow.closed and session:
            title = f"Fraction {session.fraction_number}"
            text = f"{session.xray_counts.fraction} X-rays were taken. The record counts each, and has every decision."
        elif flow.task or self.state.demo:
            title, text = "", ""
        elif steps := first_steps(self.state.installation):
            lines = (f"{'✓' if one.done else f'{n}.'}  {one.action}\n{one.advice}" for n, one in enumerate(steps, 1))
            title, text = "Before the first patient", "\n\n".join(lines)
        else:
            title = "Two X-rays, one click"
            text = "Import a planning CT, or choose a patient from the list. Demo mode needs no files and no imager."
        self.title.say(title, "bad" if flow.refusal else "")
        self.text.setText(text)


class BeamCard(QWidget):
    def __init__(self, state: ConsoleState) -> None:
        super().__init__()
        self.state = state
        self.beacon, self.reason = Label(role="beacon"), Label(wrap=True)
        self.beacon.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.reason.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.target, self.bones, self.tally = Label(role="figure"), Label(role="figure"), Label(role="muted", wrap=True)
        cells = (("Target off plan", self.target), ("Bones off plan", self.bones))
        figures = row(*((column(Label(title, "caption"), value, spacing=0), 1) for title, value in cells))
        simulated = Label("The hold is simulated: this console is connected to no beam.", "caption", wrap=True)
        self.unwatched = Notice()
        self.setLayout(
            column(self.beacon, self.unwatched, figures, (self.reason, 1), self.tally, simulated, spacing=10)
        )
        state.frame_followed.connect(self.refresh)

    def refresh(self) -> None:
        if not (monitor := self.state.flow.monitor):
            return
        permitted = ("▶  PERMITTED ON BONES", "accent") if monitor.unwatched else ("▶  BEAM PERMITTED", "good")
        self.beacon.say(*("■  BEAM HELD", "bad") if monitor.hold else permitted)
        self.reason.setText(monitor.hold.text if monitor.hold else _within_the_limit(monitor))
        names = ", ".join(monitor.unwatched)
        self.unwatched.say(
            names and f"Not watched: {names}. It is not seen in the X-rays, and can move unnoticed.", "warn"
        )
        sample = monitor.samples[-1] if monitor.samples and monitor.current else None
        limit_mm = monitor.tolerance.hold_mm
        for label, mm in zip((self.target, self.bones), (sample.target_mm, sample.bone_mm) if sample else (None, None)):
            label.say(
                *("–", "muted") if mm is None else (f"{mm:.1f} mm ⚠", "warn") if mm > limit_mm else (f"{mm:.1f} mm", "")
            )
        if monitor.unwatched and not (sample and sample.target_mm is not None):
            self.target.say("Not seen", "muted")
        self.tally.setText(_tally(monitor))


def _tally(monitor: MotionMonitor) -> str:
    limit = f"{'Window' if monitor.gating else 'Limit'} {monitor.tolerance.hold_mm:g} mm"
    lines = [
        f"{limit}  ·  Holds {monitor.holds}  ·  Duty cycle {100 * monitor.duty_cycle:.0f} %",
        f"Frames {monitor.frames}",
    ]
    if monitor.current and monitor.interval_s:
        lines[1] += f"  ·  {1 / monitor.interval_s:.2g} a second  ·  Latency {1000 * monitor.latency_s:.0f} ms"
    if monitor.current and (fix := monitor.latest):
        radius_mm = max((target.radius95_mm for target in fix.tracked), default=fix.couch_radius95_mm)
        views = (
            "Both imagers"
            if len(fix.imagers) == 2
            else "One imager at a time"
            if fix.depth_age_s <= LATE_S
            else "One imager"
        )
        lines.append(f"{views}  ·  95 % radius {words.radius(radius_mm)} mm")
    return "\n".join(lines)


def _within_the_limit(monitor: MotionMonitor) -> str:
    if monitor.samples and monitor.samples[-1].target_mm is not None:
        return "The target and the bones are within the limit."
    return "No target is followed. The bones are within the limit."
