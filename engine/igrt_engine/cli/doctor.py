"""`igrt doctor`: what this machine can do."""

import platform
from importlib import metadata

from igrt_engine import __version__
from igrt_engine.errors import IgrtError


def doctor() -> None:
    """Say which back ends, models and optional parts work on this machine, and why the others do not."""
    import torch

    from igrt_engine.models.names import GUIDED, available_models
    from igrt_engine.runtime.backend import FASTEST_FIRST, open_backend
    from igrt_engine.settings import Settings

    def say(what: str, answer: object) -> None:
        print(f"{what:22}{answer}", flush=True)

    say("igrt", f"{__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}")
    say("processor", f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}")
    no_gpu = "this torch is not built for CUDA"
    if torch.version.cuda:
        no_gpu = f"torch finds no NVIDIA GPU with a driver for CUDA {torch.version.cuda}"
    say("GPU", torch.cuda.get_device_name() if torch.cuda.is_available() else f"none in use: {no_gpu}")
    for package in (
        "torch",
        "numba",
        "tensorrt",
        "tensorrt-rtx",
        "onnx",
        "PySide6-Essentials",
        "vtk",
        "itk-rtk",
        "nanodrr",
    ):
        say(package, next((found.version for found in metadata.distributions(name=package)), "not installed"))
    trials = [(f"back end {name}", GUIDED, name) for name in FASTEST_FIRST]
    for what, model, name in trials + [(f"model {model}", model, "auto") for model in available_models()]:
        try:
            backend = open_backend(model, name)
            say(what, f"works: {backend.name}, {backend.reason}")
        except IgrtError as error:
            say(what, error)
    say("data folder", Settings().data_dir)
    say("cache folder", Settings().cache_dir)
