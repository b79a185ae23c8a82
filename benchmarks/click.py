"""The time of a whole result, side by side with another release: idle, on a plainer processor, and on a busy machine.

    git worktree add /tmp/before ccd61b4
    python benchmarks/click.py --against /tmp/before

Each release is timed in processes of its own, by turns, so that both meet the same weather on a shared host.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parents[1]
SERIES = ("still", "breathing", "tracking")
TIMING = """
import json, sys, torch
if sys.argv[2] == "AVX2 alone":
    torch.cpu._is_avx512_bf16_supported = torch.cpu._is_vnni_supported = lambda: False
from igrt_engine import demo_patient, prepare
from igrt_engine.benchmark.path import time_acquisitions
prepared = prepare(demo_patient(), backend="cpu")
print(json.dumps([prepared.backend_reason, time_acquisitions(prepared, int(sys.argv[1]))]))
"""
# Every library is told to use the instructions of 2013.
AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
}
CONDITIONS = {"idle": {}, "AVX2 alone": AVX2, "one core busy": {}}


def timed(checkout, condition, repeats):
    paths = os.pathsep.join(str(checkout / part) for part in ("", "engine", "assets"))
    environment = os.environ | CONDITIONS[condition] | {"PYTHONPATH": paths}
    with ExitStack() as stack:
        if condition == "one core busy":
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        command = [sys.executable, "-c", TIMING, str(repeats), condition]
        done = subprocess.run(command, env=environment, cwd=checkout, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="another release's source tree")
    parser.add_argument("--only", choices=CONDITIONS, action="append", help="a condition; may be repeated")
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=16, help="results of each series in a turn")
    parser.add_argument("--stages", action="store_true", help="also each stage's time")
    asked = parser.parse_args()
    checkouts = {"this tree": HERE} | ({"the other": asked.against.resolve()} if asked.against else {})
    for condition in asked.only or CONDITIONS:
        samples, arithmetic = {name: defaultdict(list) for name in checkouts}, {}
        for _ in range(asked.turns):
            for name, checkout in checkouts.items():
                arithmetic[name], found = timed(checkout, condition, asked.repeats)
                for what, times in found.items():
                    samples[name][what] += times
        print(f"{condition}: the median and the 95th percentile, in milliseconds")
        for name, times in samples.items():
            print(f"  {name}: {arithmetic[name]}")
            stages = dict.fromkeys(what.partition(": ")[2] for what in times) if asked.stages else ["total"]
            for stage in stages:
                cells = (np.percentile(times[f"{series}: {stage}"], [50, 95]) for series in SERIES)
                row = "".join(f"{series:>12} {each[0]:5.0f}, {each[1]:4.0f}" for series, each in zip(SERIES, cells))
                print(f"    {stage:18}{row}", flush=True)


if __name__ == "__main__":
    main()
