"""Checks each size limit under a cap on memory. Linux only.

    python benchmarks/limits.py FOLDER [--rows REGEX] [--into docs/speed.md]

An input at the limit must work in 8 GB. One just past it must be refused in 1 GB, so without being loaded.
FOLDER is that of speed.py. Each input is made there and removed again.
"""
# ruff: noqa: E501

import multiprocessing
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import speed
from speed import PLAN, SCAN

PAST_GB = 1
RESULT, PRESET = "--out {out}/result", "--room 45-135"
PAIR, TIFFS = f"xray1.dcm xray2.dcm {RESULT}", f"{{out}}/a.tif {{out}}/b.tif {PRESET}"
CT, FOLDER = "{out}/ct.nii --isocenter 0,0,0 --position HFS", "{out}/plan --isocenter 0,0,0"
VOLUME, RTK = "--out {out}/cbct.nii", "{out}/stack.xml"
STACK = f"{{out}}/stack.mha --geometry {RTK} --position HFS --method fdk {VOLUME}"
VOXELS = "536,870,912 voxels, or 512 × 512 × 2048"

# Each input, its limit, its maker in at_limits.py, and the command that is given it, with its arguments.
LIMITS = (
    ("CT", VOXELS, "ct", "igrt reconstruct --dicom", f"{CT} {PAIR}"),
    ("CT", "the same", "ct", "igrt-console --demo", f"{CT} --screenshot {{out}}/window.png"),
    ("CT", "2.5 m on a side, and a box of 2 m³", "wide_ct", "igrt end-to-end", f"{CT} {PRESET} --trials 1"),
    ("DICOM folder", "20,000 files", "folder", "igrt import", f"{FOLDER} --series 1"),
    ("Structure set or plan", "250 MB", "structures", "igrt import", FOLDER),
    ("X-ray", "36 million pixels", "xrays", "igrt reconstruct --dicom", f"{PLAN} {TIFFS} {RESULT}"),
    ("Point list", "20 MB", "points", "igrt reconstruct", f"{PLAN} {PAIR} --points {{out}}/points.csv"),
    ("Room file", "400 MB, which holds two corrected panels of 4096²", "room", "igrt room set", "A --from {out}/room.json"),
    ("RTK or ExacTrac geometry", "20 MB", "geometry", "igrt room set", f"A --from {RTK} --projections 1,9000 --panel 512,512,1"),
    ("Phantom", "500 balls", "balls", "igrt calibrate", f"{{out}}/phantom.csv {TIFFS} --out {{out}}/room.json"),
    ("Winston-Lutz", "1,000 images", "portals", "igrt winston-lutz", "{out}/mv"),
    ("Scan", "2,000 views, and 2,000 × 512² pixels after binning", "views", "igrt cbct", STACK),
    ("Stack of views", "4 GB", "stack", "igrt cbct", STACK),
    ("Volume from a scan", "400 million voxels", "voxels", "igrt cbct --passes 2", f"{SCAN} --voxel-mm {{mm}} {VOLUME}"),
    ("X-Gaussian", "5 million Gaussians", "gaussians", "igrt gaussian fit --steps 20", f"{SCAN} --gaussians {{count}} --out {{out}}/a.safetensors"),
    ("Object sent or received", "1.1 GB", "one_object", "igrt send", "CONSOLE {out}/object.dcm"),
)  # fmt: skip
TITLES = ("Input", "Limit", "Checked with", "At the limit, s", "Peak memory, GB", "Refused past it in, s")


def make(maker, out, past):
    import at_limits

    return getattr(at_limits, maker)(out, past) or {}


def attempt(inputs, maker, command, past):
    """The input is made in another process, whose memory then counts for nothing."""
    with speed.department(inputs) as (out, _):
        with multiprocessing.Pool(1, os.chdir, [inputs]) as pool:
            facts = pool.apply(make, (maker, out, past))
        words = shlex.split(command.format(out=shlex.quote(str(out)), **facts))
        return speed.run(words, inputs, PAST_GB if past else speed.CAP_GB)


def main():
    options, rows = speed.parser_of(__doc__).parse_args(), []
    if not (inputs := options.folder / "small").exists():
        subprocess.run([sys.executable, Path(__file__).with_name("inputs.py"), options.folder, "small"], check=True)
    for what, limit, maker, command, arguments in LIMITS:
        if re.search(options.rows, f"{what} {limit}"):
            at, past = (attempt(inputs, maker, f"{command} {arguments}", past) for past in (False, True))
            refused = past.status == 2 and "memory" not in past.output
            seconds = [speed.figure(cost.cpu_seconds if options.cpu else cost.seconds) for cost in (at, past)]
            at_cell, past_cell = "failed" if at.status else seconds[0], seconds[1] if refused else "failed"
            rows.append([what, limit, f"`{command}`", at_cell, speed.figure(at.peak_gb), past_cell])
            print(*rows[-1], at.output[-1500:] * bool(at.status), past.output[-500:], file=sys.stderr, flush=True)
    speed.publish(TITLES, rows, options.into)
    sys.exit(any("failed" in row for row in rows))


if __name__ == "__main__":
    main()
