"""Checks each size limit under a cap on memory. Linux only.

    python benchmarks/limits.py FOLDER [--rows REGEX] [--into docs/speed.md]

An input at the limit must work in 8 GB. One just past it must be refused in 1 GB, so without being loaded.
FOLDER is that of speed.py. Each input is made there and removed again.
"""

import multiprocessing
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import speed
from speed import PLAN, SCAN

AT_GB, PAST_GB = 8, 1
PAIR = "xray1.dcm xray2.dcm --out {out}/result"
CT = f"reconstruct {{out}}/ct.nii --isocenter 0,0,0 --position HFS {PAIR}"
STACK = "cbct {out}/stack.mha --geometry {out}/stack.xml --position HFS --method fdk --out {out}/cbct.nii"

# The input and its limit: its maker in at_limits.py, and the igrt command that is given it.
LIMITS = {
    ("CT", "536,870,912 voxels (512 × 512 × 2048)"): ("ct", f"{CT} --dicom"),
    ("CT", "2.5 m on a side, and a box of 2 m³"): ("wide_ct", f"end-to-end {{out}}/ct.nii --isocenter 0,0,0 --position HFS --room 45-135 --trials 1"),  # noqa: E501, F541
    ("DICOM folder", "20,000 files"): ("folder", "import {out}/plan --isocenter 0,0,0 --series 1"),
    ("Structure set or plan", "250 MB"): ("structures", "import {out}/plan --isocenter 0,0,0"),
    ("X-ray", "36 million pixels"): ("xrays", f"reconstruct {PLAN} {{out}}/a.tif {{out}}/b.tif --room 45-135 --dicom --out {{out}}/result"),  # noqa: E501
    ("Point list", "20 MB"): ("points", f"reconstruct {PLAN} {PAIR} --points {{out}}/points.csv"),
    ("Room file", "400 MB, or two corrected panels of 4096²"): ("room", "room set Large --from {out}/room.json"),
    ("RTK or ExacTrac geometry", "20 MB"): ("geometry", "room set RTK --from {out}/stack.xml --projections 1,9000 --panel 512,512,0.8"),  # noqa: E501
    ("Phantom", "500 balls"): ("balls", "calibrate {out}/phantom.csv {out}/a.tif {out}/b.tif --room 45-135 --out {out}/room.json"),  # noqa: E501
    ("Winston-Lutz", "1,000 images"): ("portals", "winston-lutz {out}/mv"),
    ("Scan", "2,000 views, and 2,000 × 512² pixels after binning"): ("views", STACK),
    ("Stack of views", "4 GB"): ("stack", STACK),
    ("Reconstructed volume", "400 million voxels, with the room around the field"): ("voxels", f"cbct {SCAN} --passes 1 --voxel-mm {{voxel_mm}} --out {{out}}/cbct.nii"),  # noqa: E501
    ("Object sent or received", "1.1 GB"): ("one_object", "send CONSOLE {out}/object.dcm"),
}  # fmt: skip
TITLES = ("Input", "Limit", "At the limit, s", "Peak memory, GB", "Refused past it in, s")


def make(maker, out, past):
    import at_limits

    return getattr(at_limits, maker)(out, past) or {}


def attempt(inputs, maker, command, past):
    """The input is made in another process, whose memory then counts for nothing."""
    with speed.department(inputs) as (out, _):
        with multiprocessing.Pool(1, os.chdir, [inputs]) as pool:
            facts = pool.apply(make, (maker, out, past))
        words = ["igrt", *shlex.split(command.format(out=shlex.quote(str(out)), **facts))]
        return speed.run(words, inputs, PAST_GB if past else AT_GB)


def main():
    options, rows = speed.parser_of(__doc__).parse_args(), []
    if not (inputs := options.folder / "small").exists():
        subprocess.run([sys.executable, Path(__file__).with_name("inputs.py"), options.folder, "small"], check=True)
    for names, check in LIMITS.items():
        if re.search(options.rows, " ".join(names)):
            at, past = (attempt(inputs, *check, past) for past in (False, True))
            refused = past.status == 2 and "memory" not in past.output
            seconds = [speed.figure(cost.cpu_seconds if options.cpu else cost.seconds) for cost in (at, past)]
            at_cell, past_cell = "failed" if at.status else seconds[0], seconds[1] if refused else "failed"
            rows.append([*names, at_cell, speed.figure(at.peak_gb), past_cell])
            print(*rows[-1], at.output[-1500:] * bool(at.status), past.output[-500:], file=sys.stderr, flush=True)
    speed.publish(TITLES, rows, options.into)
    sys.exit(any("failed" in row for row in rows))


if __name__ == "__main__":
    main()
