"""Outside demo mode: X-rays from a watched folder, the room's clearance, and the patients' own records."""

import socket
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from PySide6.QtGui import QCloseEvent
from PySide6.QtWidgets import QMessageBox

from igrt_app.controller import frames
from igrt_app.memory import Memory
from igrt_app.state.scenario import Scenario
from igrt_engine.acquisition.connections import Connections, write_connections
from igrt_engine.calibration.records import Change, DailyCheck, Measure
from igrt_engine.calibration.store import RoomStore
from igrt_engine.domain import Encoding
from igrt_engine.domain.room import Couch, CouchScale
from igrt_engine.io.room_file import read_room
from igrt_engine.records import open_store
from tests.app.console.standin import ball_patient
from tests.engine.calibration.proofs import prove_couch

RANDOM = np.random.default_rng(1)


def check(error_mm):
    measures = (Measure(name="Hidden target", value=error_mm, limit=2),)
    facts = {"tolerance_mm": 2, "known_move_mm": (0, 0, 0), "positions_mm": ((0, 0, 0),) * 3}
    RoomStore().add_check(DailyCheck(room="Linac", version=1, measures=measures, **facts))


@pytest.fixture
def room():
    preset = read_room("45-135")
    imagers = tuple(imager.resized((64, 64)) for imager in preset.imagers)
    room = replace(preset, name="Linac", preset=False, imagers=imagers, encoding=Encoding())
    return prove_couch(RoomStore(), RoomStore().save(room, Change.GEOMETRY))


@pytest.fixture
def cleared(room):
    RoomStore().sign(room)
    check(0.3)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "panels").mkdir()
    write_connections(Connections(source="folder", folder=str(tmp_path / "panels")))
    return tmp_path / "panels"


def expose(folder, imagers):
    for imager in imagers:
        path = folder / f"{imager.name}_{RANDOM.integers(1e9)}.png"
        Image.fromarray(RANDOM.integers(1000, 9000, (64, 64), np.uint16)).save(path)


def acquire(user, folder):
    user.engine.scenario = Scenario()
    user.click(user.panel.acquire, wait=False)
    user.until(lambda: "Waiting" in user.notice)
    expose(folder, user.console.state.room.imagers)
    user.until(lambda: user.flow.idle)
    assert user.flow.review, user.notice
    return user


def test_without_an_image_source_nothing_is_simulated_in_its_place(start):
    user = start(demo=False).open_patient().acquire()
    assert "No image source is set" in user.notice
    assert (user.engine.exposures, user.window.simulation, user.window.banner.mark.isVisible()) == ([], None, False)


def test_nobody_is_asked_to_expose_in_a_room_that_is_not_cleared(start, room):
    user = start(demo=False).open_patient()
    assert "Do not expose" in user.notice and "not signed" in user.notice
    RoomStore().sign(room)
    check(0.3)
    user.until(lambda: "then acquire" in user.notice)


def test_nobody_is_asked_to_expose_while_the_receiver_is_off(start, cleared):
    user = start(demo=False).open_patient()
    with socket.create_server(("127.0.0.1", 0)) as receiver:
        write_connections(Connections(source="receiver", port=receiver.getsockname()[1]))
        user.click(user.panel.acquire, wait=False)
        user.until(lambda: "Waiting for the exposure" in user.notice)
        user.console.cancel()
    assert "receiver is off" in user.acquire().notice


def test_a_preset_gives_way_to_the_first_room_and_is_not_remembered(start, request):
    start(demo=False).window.close()
    assert Memory().recall("treatment/room", "") == ""
    console = start(demo=False).console
    request.getfixturevalue("room")
    console.setup.reload_room()
    assert console.state.room.name == "Linac"
    console.setup.choose_room("45-135")
    console.setup.reload_room()
    assert console.state.room.preset


def test_no_correction_is_accepted_until_the_room_is_signed_and_checked(start, room, folder):
    user = acquire(start(demo=False).open_patient(), folder)
    for state, remedy in (("Unsigned", lambda: RoomStore().sign(room)), ("overdue", lambda: check(0.3))):
        user.until(lambda state=state: state in user.window.banner.calibration.text())
        user.console.review.accept()
        assert user.flow.review.open and not user.panel.accept.isEnabled() and "cannot be accepted" in user.notice
        remedy()
    user.until(user.panel.accept.isEnabled)
    user.click(user.panel.accept)
    assert [(record.source, record.outcome) for record in user.records] == [("folder", "accepted")]
    assert open_store(practice=True).entries() == []


@pytest.mark.parametrize("cause", ["failed", "newer X-ray"])
def test_what_happened_an_instant_before_accept_stops_it(start, cleared, folder, cause):
    user = acquire(start(demo=False).open_patient(), folder)
    check(5.0) if cause == "failed" else expose(folder, user.console.state.room.imagers[:1])
    user.console.review.accept()
    user.until(lambda: user.flow.idle)
    assert cause in user.notice and user.records[0].outcome == "not decided"


def test_a_newer_xray_makes_the_result_stale(start, cleared, folder):
    user = acquire(start(demo=False).open_patient(), folder)
    expose(folder, user.console.state.room.imagers)
    user.until(lambda: "Out of date, because a newer X-ray" in user.notice)


def test_an_undecided_result_grows_stale(start, cleared, folder):
    user = acquire(start(demo=False).open_patient(), folder)
    user.console.state.session.last_exposure_s -= 15 * 60
    user.until(lambda: "more than 15 minutes old" in user.notice)
    assert not user.panel.accept.isEnabled()


def test_a_patient_left_open_overnight_is_put_away(start, cleared, folder):
    user = acquire(start(demo=False).open_patient(), folder)
    user.click(user.panel.accept)
    user.console.state.session.last_exposure_s -= 4 * 3600
    user.until(lambda: "put away after 4 hours" in user.notice)
    assert user.window.banner.name.text() == "No patient" and not user.flow.can_acquire


def test_a_calibration_that_is_stored_elsewhere_takes_over(start, cleared, folder):
    user = acquire(start(demo=False).open_patient(), folder)
    RoomStore().save(replace(user.console.state.room, couch=Couch(CouchScale.VARIAN_STANDARD)), Change.SETTINGS)
    user.until(lambda: "Out of date, because the room has a newer calibration" in user.notice)
    assert user.window.banner.facts["Room"].text() == "Linac, calibration 2" and user.window.setup.angle.value() == 180


def test_closing_the_window_during_imaging_asks_first(qapp, start, cleared, folder):
    user = start(demo=False).open_patient()
    user.click(user.panel.acquire, wait=False)
    qapp.sendEvent(user.window.windowHandle(), QCloseEvent())
    box = user.window.findChild(QMessageBox)
    assert user.window.isVisible() and "being imaged" in box.text()
    next(button for button in box.buttons() if button.text() == "Quit").click()
    assert not user.window.isVisible()


def test_warnings_stay_in_sight_in_the_smallest_window(start, cleared, folder):
    user = start(demo=False).open_patient()
    user.engine.radius_mm = 4
    acquire(user, folder).window.resize(1, 1)
    radius = user.panel.figures.findings.radius
    user.until(lambda: user.window.size() == user.window.minimumSize())
    assert "⚠" in radius.value.text() and radius.visibleRegion().boundingRect() == radius.rect()


def test_an_image_that_is_set_aside_while_monitoring_is_named(start, cleared, folder):
    user = acquire(start(demo=False).open_patient(), folder)
    user.click(user.panel.accept)
    user.click(user.panel.monitor, wait=False)
    user.until(lambda: user.console.state.source_status)
    Image.fromarray(RANDOM.integers(1000, 9000, (64, 64), np.uint16)).save(folder / "stray.png")
    user.until(lambda: "An image was not used" in user.notice and "stray.png" in user.notice)


def test_from_the_patient_list_to_a_replay_that_leaves_the_real_records_alone(start, cleared, folder):
    entry = open_store().add_patient(ball_patient())
    user = start(demo=False)
    user.click(user.panel.choose)
    host = user.window.hosts["Patients"]
    user.until(lambda: host.page and host.page.table.model().rowCount())
    host.page.table.selectRow(0)
    user.click(host.page.open)
    user.until(lambda: user.panel.confirm.isVisible() and user.flow.idle)
    user.click(user.panel.confirm)
    (record,) = acquire(user, folder).records

    host.page.replay_requested.emit(entry, ball_patient(), record.fraction_id)
    user.until(lambda: user.flow.idle)
    user.click(user.panel.confirm)
    user.acquire().click(user.panel.accept)
    assert user.window.banner.mark.isVisible() and user.window.banner.mark.text() == "REPLAY"
    assert [(each.source, each.outcome) for each in user.records] == [("replay", "accepted")]
    assert open_store().acquisitions(record.fraction_id) == [record]

    host.page.removed.emit(entry)
    assert user.window.banner.name.text() == "No patient"


def test_a_check_that_was_run_elsewhere_counts_in_the_next_exposure(start, cleared, folder):
    user = start(demo=False).open_patient()
    check(0.9)
    assert acquire(user, folder).engine.exposures[-1].geometry_radius95_mm == 0.9


def test_over_breaths_a_real_imager_is_followed_until_it_stops(start, cleared, folder, monkeypatch):
    monkeypatch.setattr(frames, "STILL_FOR_S", 0.3)
    user, pairs, running_on = acquire(start(demo=False).open_patient(), folder), 1, 2
    user.click(user.panel.over_breaths, wait=False)
    user.until(lambda: "Waiting" in user.notice)
    while running_on and pairs < 50:
        running_on -= "Stop the imager" in user.notice
        expose(folder, user.console.state.room.imagers)
        pairs += 1
        user.qtbot.wait(200)
    user.until(lambda: user.flow.idle)
    session = user.console.state.session
    assert not running_on and user.flow.review.result.couch_on_target and not session.source.has_newer()
    user.until(lambda: session.xray_counts.fraction == 2 * pairs)
    assert session.recorder.xray_counts().result().fraction == 2 * pairs
