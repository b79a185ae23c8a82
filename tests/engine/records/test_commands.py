"""From the simulator through the records to a replay and an export, with the real model."""

from dataclasses import replace
from threading import Event

import pytest
from pydicom import dcmread
from typer.testing import CliRunner

from igrt_engine.acquisition import Simulator
from igrt_engine.acquisition.connections import Connections, Peer
from igrt_engine.acquisition.peers import send_files
from igrt_engine.cli.main import app
from igrt_engine.errors import InputError
from igrt_engine.geometry import Move
from igrt_engine.records import Action, Purpose, open_store
from tests.engine.acquisition.wire import free_port, storescp
from tests.engine.records.making import ROOM, patient, record, treat


def igrt(*arguments, typed=None):
    return CliRunner().invoke(app, ["records", *map(str, arguments)], input=typed, catch_exceptions=False)


def as_real(exposure):
    """The patients' records take no X-ray that is marked as simulated."""
    return replace(exposure, radiographs=tuple(replace(one, simulated=False) for one in exposure.radiographs))


def test_records_replay_to_the_same_result_and_export(tmp_path):
    from igrt_engine.guidance import guide
    from igrt_engine.simulation import demo_patient
    from tests.engine import scenes

    store, prepared, couch = open_store(), scenes.prepared(), Simulator(demo_patient(), ROOM)
    fraction = store.begin_fraction(store.add_patient(demo_patient()).id)
    couch.setup_error, couch.breathing_mm = Move(3, -4, 2, yaw_deg=1), 6
    images = as_real(couch.acquire(Event()).exposure)
    result = guide(prepared, images)
    setup = record(store, fraction, result, images)
    first = record(store, fraction, result, images, Purpose.MONITOR)
    wrong = record(store, fraction, replace(result, couch=Move()), images)
    assert abs(couch.setup_error.then(result.couch).shift_mm).max() < 1
    couch.setup_error = Move(3.5, -4, 2, yaw_deg=1)
    images = as_real(couch.acquire(Event()).exposure)
    tracked = record(store, fraction, guide(prepared, images, previous=result), images, Purpose.MONITOR, previous=first)

    assert [igrt("replay", number).exit_code for number in (setup, tracked)] == [0, 0]
    differing = igrt("replay", wrong)
    assert differing.exit_code == 1 and "the couch shift differs by 5" in differing.output
    igrt("export", setup, "--out", tmp_path / "out")
    exported = [dcmread(path, stop_before_pixels=True) for path in (tmp_path / "out").rglob("*.dcm")]
    assert {one.Modality for one in exported} == {"CT", "RTSTRUCT", "REG", "RTIMAGE"}
    archive = Peer(ae_title="ARCHIVE", port=free_port())
    with storescp(archive.port, "-od", tmp_path):
        assert send_files(Connections(), archive, [tmp_path / "out"]) == len(exported)
    assert len([path for path in tmp_path.iterdir() if path.is_file()]) == len(exported)
    for number, cause in ((setup, "in use"), (tracked, "monitoring frame")):
        with pytest.raises(InputError, match=cause):
            igrt("export", number, "--out", tmp_path / "out")


def test_list_show_course_and_remove(tmp_path):
    store = open_store()
    entry = store.add_patient(patient("Zoë\x1b[2J^[bold]"))
    treat(store, entry, Move(2))
    store.decide(record(store, store.begin_fraction(entry.id)), Action.REJECT, note="patient moved")
    assert "Zoë [2J, [bold]" in igrt("list", "zoe", "BOLD").output and "Zoë" not in igrt("list", "--practice").output
    assert "rejected the match (patient moved)" in igrt("show", entry.id).output
    assert "Systematic  +2.0" in igrt("course", entry.id, "--csv", tmp_path / "course.csv").output
    assert len((tmp_path / "course.csv").read_bytes().splitlines()) == 3
    assert igrt("remove", entry.id, "--reason", "asked to", typed="n\n").exit_code == 1 and store.entries()
    assert igrt("remove", entry.id, "--reason", "asked to", typed="y\n").exit_code == 0 and not store.entries()
    assert "asked to" in igrt("removals").output
