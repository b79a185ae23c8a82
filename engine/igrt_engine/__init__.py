"""Image guidance from two kV X-rays and a planning CT. docs/api.md describes these names."""

import os

import lazy_loader

# By default an idle OpenMP thread spins for milliseconds, which on a busy machine makes a result ten times slower.
# This spins for about a third of one, which bridges the gaps between a result's steps.
os.environ.setdefault("GOMP_SPINCOUNT", "20000")

__version__ = "0.4.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
