"""A daily check on paper."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PySide6.QtCore import QRectF
from PySide6.QtGui import QGuiApplication, QImage, QPainter

from igrt_app.physics.trend import MOST_SHOWN, draw_trends
from igrt_app.report.page import ACCENT, GREEN, GREY, RED, pdf_page
from igrt_engine.calibration.placing import in_words
from igrt_engine.calibration.records import CHECK_TITLES, MEASURE_TITLES, DailyCheck
from igrt_engine.calibration.store import RoomStore

STAGES = ("As set up", "After the known move", "After the correction")


def write_daily_pdf(path: Path, store: RoomStore, checks: Sequence[DailyCheck]) -> None:
    """Reports the last of `checks`, with the trend that led to it."""
    check = checks[-1]
    room = store.open(check.room, check.version)
    title = "Daily imaging check" + (" (DEMO, simulated images)" if store.demo else "")
    with pdf_page(path, title, f"{check.room}, {check.when}") as page:
        page.text("PASSED" if check.passed else "FAILED", colour=GREEN if check.passed else RED, bold=True)
        page.facts(
            [
                ("Run by", check.by),
                ("Calibration", room.calibration_text),
                ("Known move", in_words(np.array(check.known_move_mm), 1)),
                ("Tolerance", f"{check.tolerance_mm:g} mm (AAPM TG-142, daily)"),
            ]
        )
        page.heading("Results")
        page.table(MEASURE_TITLES, [measure.cells for measure in check.measures])
        page.heading("The target from the isocentre, facing the gantry")
        places = zip(STAGES, check.positions_mm)
        page.table(("Exposure", "Position"), [(stage, in_words(np.array(place), 2)) for stage, place in places])
        page.heading("Trend")
        caption = f"The last {min(len(checks), MOST_SHOWN)} check(s), in order. Dashed: the limit. Square: a failure."
        page.pictures([(_trend_image(checks), caption)], 55)
        page.table(CHECK_TITLES, [each.cells for each in checks[:-15:-1]])


def _trend_image(checks: Sequence[DailyCheck]) -> QImage:
    image, font = QImage(2400, 700, QImage.Format.Format_RGB32), QGuiApplication.font()
    image.fill("white")
    font.setPixelSize(36)
    with QPainter(image) as painter:
        painter.setFont(font)
        draw_trends(painter, QRectF(image.rect()), checks, GREY, ACCENT, RED)
    return image
