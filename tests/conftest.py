import os

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

if os.environ.get("PYTEST_XDIST_WORKER"):
    # Each process has one core. Our own loops keep their threads, so that a race between those would still show.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import numba
    import torch

    numba.get_num_threads()  # starts its pool, which would otherwise undo the next line later
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def private_data_dir(tmp_path, monkeypatch):
    """No test sees the user's records or settings."""
    monkeypatch.setenv("IGRT_DATA_DIR", str(tmp_path / "igrt-data"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "igrt-config"))
    monkeypatch.setenv("IGRT_CACHE_DIR", str(tmp_path / "igrt-cache"))
