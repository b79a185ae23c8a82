"""`igrt track`: a planning CT and a folder of X-rays in; where the target was in each frame out."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from igrt_engine.cli import given, options
from igrt_engine.cli.progress import progress_bar
from igrt_engine.errors import InputError

if TYPE_CHECKING:
    from igrt_engine.domain import Exposure, Patient, Refusal
    from igrt_engine.domain.tracking import Fix
    from igrt_engine.guidance import PreparedPatient
    from igrt_engine.io.xray_sequence import XraySequence

TABLE, PLOT, ALL_REFUSED = "track.csv", "track.png", 3


def track(
    planning: Annotated[Path, Argument(metavar="PLANNING")],
    folder: Annotated[Path, Argument(metavar="FOLDER")],
    out: options.Out,
    room: options.ImagingRoom = None,
    isocenter: options.Isocenter = None,
    position: options.LyingPosition = None,
    target: options.TargetName = None,
    markers: options.Markers = None,
    backend: options.Backend = "auto",
    encoding: options.EncodingName = None,
    exclude: options.Exclusions = None,
    region: options.Region = None,
    couch_angle: options.CouchAngle = None,
    patient_id: options.PatientId = None,
    plan: options.PlanName = None,
    structures: options.StructuresName = None,
    series: options.SeriesName = None,
) -> None:
    """Follow the target through a sequence of X-rays.

    PLANNING is as for reconstruct. In FOLDER, X-rays whose times lie within 50 ms are one frame, of one view or two.
    DIR/track.csv gets a row for each frame, and DIR/track.png shows them.

    The exit status is 0 if any frame was answered, 2 for unusable input and 3 if every frame was refused.
    """
    _withdraw(out, folder)

    from igrt_engine.domain import Room
    from igrt_engine.io.xray_sequence import read_sequence

    place = given.room_named(room)
    sequence = read_sequence(folder, place, encoding=given.stated_encoding(encoding, place))
    first = _first_exposure(sequence)
    patient = given.patient_in(
        first,
        planning,
        isocenter=isocenter,
        position=position,
        target=target,
        markers=markers,
        couch_angle=couch_angle,
        patient_id=patient_id,
        series=series,
        plan=plan,
        structures=structures,
    )

    from igrt_engine.domain.tracking import Fix
    from igrt_engine.guidance import prepare

    imaged_in = Room(first.geometry, tuple(one.imager for one in first.radiographs))
    prepared = prepare(patient, backend=backend, room=imaged_in, region=given.match_region(region, patient, planning))
    for problem in (*sequence.unreadable, *sequence.out_of_order):
        print(f"igrt: {problem}", file=sys.stderr)
    answers = list(_answers(prepared, sequence, first, exclude or ()))
    _write(out, patient, [frame.time_s for frame in sequence.frames], answers)
    print(*_summary(sequence, answers), f"Written to {out}: {TABLE}, {PLOT}", sep="\n")
    if not any(isinstance(answer, Fix) for answer in answers):
        raise Exit(ALL_REFUSED)


def _withdraw(out: Path, folder: Path) -> None:
    """An earlier track must not pass for this one's."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: it is a file; give --out a folder")
    if out.resolve() == folder.resolve():
        raise InputError(f"{out}: it is the folder of the frames; give --out another folder")
    numbered = (path for path in out.glob("track-*.*") if path.stem[6:].isdecimal() and path.suffix in (".csv", ".png"))
    for path in (out / TABLE, out / PLOT, *numbered):
        path.unlink(missing_ok=True)


def _first_exposure(sequence: "XraySequence") -> "Exposure":
    for frame in sequence.frames:
        with suppress(InputError):
            return sequence.exposure(frame)
    return sequence.exposure(next(frame for frame in sequence.frames if frame.paths))  # which says what is wrong


def _answers(
    prepared: "PreparedPatient", sequence: "XraySequence", first: "Exposure", boxes: Sequence[str]
) -> "Iterator[Fix | Refusal]":
    """A frame that cannot be used is refused. If that is so of every frame, the input as a whole is unusable."""
    from igrt_engine.domain import Cause, Refusal
    from igrt_engine.tracking import Tracker

    encoding, notes = given.found_encoding(prepared, first, sequence.room)
    for box in boxes:
        if box.rpartition(":")[0] not in sequence.imagers:
            raise InputError(f"--exclude {box}: begin with the imager ({' or '.join(sequence.imagers)})")
    tracker, unusable = Tracker(prepared), []
    with progress_bar() as report:
        for number, frame in enumerate(sequence.frames):
            report(number / len(sequence.frames), f"Frame {number + 1} of {len(sequence.frames)}")
            try:
                exposure = sequence.exposure(frame)
                for box in boxes:
                    if box.rpartition(":")[0] in [one.imager.name for one in exposure.radiographs]:
                        exposure = given.excluding(exposure, box)
                yield tracker.follow(exposure.read_as(encoding) if encoding else exposure, frame.time_s)
            except InputError as error:
                unusable.append(error)
                yield Refusal(Cause.UNCERTAIN, f"Not analysed: {error}")
    if len(unusable) == len(sequence.frames):
        raise unusable[0]
    for line in (*notes, *unusable):
        print(f"igrt: {line}", file=sys.stderr)


def _write(out: Path, patient: "Patient", times_s: Sequence[float], answers: "Sequence[Fix | Refusal]") -> None:
    """Further targets get `track-2.csv` and so on. The first target's table comes last, and vouches for the rest."""
    from igrt_engine.tracking.plot import write_plot
    from igrt_engine.tracking.table import row_of, write_table

    out.mkdir(parents=True, exist_ok=True)
    places = [(one.name, one.centroid_lps_mm) for one in patient.targets]
    places = places or [("The isocentre", patient.placement.isocentre_lps_mm)]
    for number, (name, planned) in reversed(list(enumerate(places))):
        rows = [row_of(time_s, answer, number) for time_s, answer in zip(times_s, answers)]
        inferred = any(row.get("basis") == "inferred" for row in rows)
        title = f"{name}, from its planned place" + ". Not tracked: only the bones are watched" * inferred
        table = out / (f"track-{number + 1}.csv" if number else TABLE)
        write_plot(table.with_suffix(".png"), rows, planned, title)
        write_table(table, rows)


def _summary(sequence: "XraySequence", answers: "Sequence[Fix | Refusal]") -> Iterator[str]:
    import numpy as np

    from igrt_engine.domain import Basis
    from igrt_engine.domain.tracking import Event, Fix
    from igrt_engine.tracking.breaths import mean_over_breaths
    from igrt_engine.tracking.table import NO_TARGET, NOT_TRACKED

    fixes = [answer for answer in answers if isinstance(answer, Fix)]
    lone = sum(len(fix.imagers) == 1 for fix in fixes)
    refused = len(answers) - len(fixes)
    yield f"Frames: {len(answers)}. Answered: {len(fixes)}, {lone} of them from one view. Refused: {refused}."
    if sequence.unreadable or sequence.out_of_order:
        yield f"Files left out: {len(sequence.unreadable)}. Out of order: {len(sequence.out_of_order)}."
    if reason := next((answer.reason for answer in answers if not isinstance(answer, Fix)), None):
        yield f"The first refusal: {reason}"
    if not fixes:
        return
    counted = Event.STARTED, Event.SLIDE, Event.IRREGULAR
    starts, slides, coughs = (sum(event in fix.events for fix in fixes) for event in counted)
    median_ms = np.median([fix.ms for fix in fixes])
    yield f"Fresh starts: {starts}. Slides: {slides}. Irregular frames: {coughs}."
    yield f"A frame took {median_ms:.0f} ms at the median."
    for number, target in enumerate(fixes[-1].targets):
        if target.basis is Basis.INFERRED:
            yield f"{target.name}: {NOT_TRACKED}"
        else:
            yield f"{target.name} ({target.basis.in_words}): {mean_over_breaths(fixes, number).in_words}"
    if not fixes[-1].targets:
        yield NO_TARGET
