"""The one place where an error becomes a line and an exit status."""

import io
import sys
import warnings

from typer import Typer

from igrt_engine.errors import IgrtError

UNUSABLE_INPUT = 2


def run(app: Typer, name: str) -> None:
    def say(message: object, *_: object, **__: object) -> None:
        print(f"{name}: " + " ".join(str(message).split()), file=sys.stderr)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name that the terminal cannot spell must not fail a finished job
    try:
        with warnings.catch_warnings():
            warnings.showwarning = say
            app()
    except (IgrtError, OSError) as error:
        say(error)
        sys.exit(UNUSABLE_INPUT)
