import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    # Each process has one core. Our own loops keep their threads, so that a race between those would still show.
    for library in ("OMP", "OPENBLAS"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    # Two processes that compile one function at the same moment can leave numba's cache inconsistent.
    os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "numba" / worker))


@pytest.fixture(autouse=True)
def private_data_dir(tmp_path, monkeypatch):
    """No test sees the user's records or settings."""
    monkeypatch.setenv("IGRT_DATA_DIR", str(tmp_path / "igrt-data"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "igrt-config"))
    monkeypatch.setenv("IGRT_CACHE_DIR", str(tmp_path / "igrt-cache"))
