"""What differs between two versions of a room, in terms of what it does to a patient."""

from itertools import product

import numpy as np

from igrt_engine.calibration.placing import in_words, like, panel_corners_mm
from igrt_engine.calibration.records import Change
from igrt_engine.calibration.triangulation import triangulate
from igrt_engine.domain import Encoding, Room
from igrt_engine.domain.room import Couch

_DIRECTIONS = np.array([step for step in product((-1, 0, 1), repeat=3) if any(step)])
_PROBES_MM = np.vstack([np.zeros(3), 100 * _DIRECTIONS / np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)])


def compare(old: Room, new: Room) -> dict[str, str]:
    """A line for each thing that changed; the geometry is always reported."""
    if [imager.name for imager in old.imagers] != [imager.name for imager in new.imagers] or len(new.imagers) != 2:
        lines = {"Imagers": " became ".join(", ".join(each.name for each in room.imagers) for room in (old, new))}
    elif kind_of_edit(old, new) is Change.SETTINGS and old.pixel_mm == new.pixel_mm:
        lines = {"Geometry": "unchanged"}
    else:
        lines = _geometry(old, new)
    if old.encoding != new.encoding:
        lines["Pixel values"] = f"{encoding_text(old.encoding)} became {encoding_text(new.encoding)}"
    if old.couch != new.couch:
        lines["Couch"] = f"{couch_text(old.couch)} became {couch_text(new.couch)}"
    for name in sorted({*old.panels, *new.panels}):
        before, after = old.panels.get(name), new.panels.get(name)
        if not (before and after):
            lines[f"Panel correction {name}"] = "added" if after else "removed"
        elif not all(np.array_equal(getattr(before, part), getattr(after, part)) for part in ("dark", "gain")):
            lines[f"Panel correction {name}"] = f"renewed; {before.dead.sum()} dead pixels became {after.dead.sum()}"
    return lines


def kind_of_edit(old: Room | None, new: Room) -> Change:
    same = old and all(np.array_equal(a.matrix, b.matrix) for a, b in zip(old.imagers, new.imagers))
    return Change.SETTINGS if same else Change.GEOMETRY


def _geometry(old: Room, new: Room) -> dict[str, str]:
    olds = [like(before, after) for before, after in zip(old.imagers, new.imagers)]
    found, gaps = triangulate(olds, [imager.project(_PROBES_MM) for imager in new.imagers])
    moved = np.linalg.norm(found - _PROBES_MM, axis=1)
    lines = {
        "Isocentre moved": in_words(found[0], 2),
        "Points 100 mm out moved": f"up to {moved.max():.2f} mm",
        "Rays disagree": f"by up to {gaps.max():.2f} mm",
    }
    for before, after in zip(olds, new.imagers):
        lines[f"Source {after.name} moved"] = in_words(after.source_room_mm - before.source_room_mm, 1)
        if after.shape and after.name in old.pixel_mm and (pixel_mm := new.pixel_mm.get(after.name)):
            shift = panel_corners_mm(after, pixel_mm) - panel_corners_mm(before, pixel_mm)
            lines[f"Panel {after.name} moved"] = in_words(shift.mean(0), 1)
    return lines


def encoding_text(encoding: Encoding | None) -> str:
    if not encoding:
        return "not stated"
    parts = ["logarithmic" if encoding.logarithmic else "linear", "dense is " + ("dark", "bright")[encoding.sign < 0]]
    levels = {"open field": encoding.open_field, "gain": encoding.log_gain}
    return ", ".join(parts + [f"{name} {value:g}" for name, value in levels.items() if value is not None])


def couch_text(couch: Couch) -> str:
    return ", ".join([couch.scale, f"{couch.axes} axes", *(f"{axis} reversed" for axis in couch.reversed_axes)])
