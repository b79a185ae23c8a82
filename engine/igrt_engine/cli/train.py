"""The `igrt-train` command."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from igrt_engine.cli import options, running
from igrt_engine.errors import InputError

if TYPE_CHECKING:
    from igrt_engine.training.dataset import Dataset

app = typer.Typer(
    help="Train and score the networks, from a folder of CTs.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

KeepOut = Annotated[
    list[str] | None, typer.Option(help="A patient to test on and never train on; repeat it. [default: a tenth]")
]
Credit = Annotated[list[str] | None, typer.Option(help="A data credit for the weights, besides CTS/CREDITS.txt.")]


@app.command()
def prepare(
    cts: Annotated[Path, typer.Argument(help="Volume files, or a sub-folder of scans for each patient.")],
    out: Annotated[Path, typer.Option(help="A new folder.")],
    keep_out: KeepOut = None,
    credit: Credit = None,
    spacing: Annotated[float, typer.Option(help="Of the prepared voxels, in mm.")] = 2.5,
) -> None:
    """Read CTs once, and split them by patient."""
    dataset = _prepared(cts, out, keep_out, credit, spacing)
    print(f"{out}: {len(dataset.training)} scans to train on, {len(dataset.kept_out)} kept out")


@app.command()
def train(
    model: Annotated[str, typer.Argument(help="guided, xtransct, trans-cbct or trans2-cbct.")],
    cts: Annotated[Path, typer.Argument(help="CTs as for `prepare`, or the folder that it made.")],
    out: Annotated[Path, typer.Option(help="The run's folder. The same command again resumes it.")],
    minutes: Annotated[float | None, typer.Option(help="The time budget.")] = None,
    steps: Annotated[int | None, typer.Option(help="With steps alone, a run repeats exactly on a CPU.")] = None,
    preset: Annotated[str, typer.Option(help="compact, or paper for the published size.")] = "compact",
    start: Annotated[
        str | None, typer.Option(help="Go on from this model or weights file; gently, unless --rate is given.")
    ] = None,
    seed: int = 0,
    patients: Annotated[int | None, typer.Option(help="In each step of each process.")] = None,
    rate: Annotated[float | None, typer.Option(help="The peak learning rate.")] = None,
    voxels: Annotated[int | None, typer.Option(help="A side of the volume, in place of the preset's.")] = None,
    backbone: Annotated[
        str, typer.Option(help="The paper presets' ResNet-50: a Hugging Face name, a file, or random.")
    ] = "timm/resnet50.a1_in1k",
    mixed_precision: Annotated[bool, typer.Option(help="bfloat16, where the hardware has it.")] = True,
    save_every: Annotated[float, typer.Option(help="Seconds between checkpoints.")] = 120.0,
    keep_out: KeepOut = None,
    credit: Credit = None,
) -> None:
    """Prepare, train and score a model, and write OUT/MODEL.safetensors."""
    from igrt_engine.training import loop
    from igrt_engine.training.dataset import INDEX, open_dataset
    from igrt_engine.training.recipes import Run

    run = Run(
        model.lower(), preset.lower(), steps, minutes, seed, patients, rate, start, backbone, voxels, mixed_precision
    )
    accelerator = loop.processes()
    if (cts / INDEX).is_file() and (keep_out or credit):
        raise InputError(f"{cts}: these CTs are split and credited already; give those options to `prepare`")
    with accelerator.main_process_first():
        dataset = open_dataset(cts) if (cts / INDEX).is_file() else _runs_own(cts, out, keep_out, credit)
    with _progress(f"Training {run.model}", accelerator.is_main_process) as show:
        path = loop.train(run, dataset, out, save_every_s=save_every, on_step=show)
    accelerator.end_training()
    if accelerator.is_main_process:
        if dataset.kept_out:
            from igrt_engine.training.evaluate import record_scores

            record_scores(path, _scored(path, dataset, "auto", out / "scores.json"))
        print(f"{path}: {'scored as above' if dataset.kept_out else 'not scored, since no patient is kept out'}")


@app.command()
def evaluate(
    model: Annotated[str, typer.Argument(help="A model's name, or a weights file.")],
    prepared: Annotated[Path, typer.Argument(help="The folder that `prepare` made.")],
    backend: options.Backend = "auto",
    json_file: Annotated[Path | None, typer.Option("--json", help="Also write the scores here.")] = None,
) -> None:
    """Score a model on the patients that are kept out, beside the baselines."""
    from igrt_engine.training.dataset import open_dataset

    _scored(model, open_dataset(prepared), backend, json_file)


def _scored(model: str | Path, dataset: "Dataset", backend: str, json_file: Path | None) -> list[dict[str, Any]]:
    from igrt_engine.io.atomic import write_whole
    from igrt_engine.training.evaluate import MEASURES, evaluate

    with _progress("Scoring") as show:
        rows = evaluate(model, dataset, backend=backend, on_case=show)
    print(f"{'region':8}{'views':>5}  {'method':27}{'cases':>5}  PSNR dB     SSIM     Dice       HU point mm  seconds")
    for row in rows:
        figures = (
            f"{row[name]:9.{digits}f}" if name in row else " " * 9 for name, digits in zip(MEASURES, (2, 3, 3, 0, 2, 2))
        )
        refused = f"  {row['refused']} refused" if "refused" in row else ""
        print(f"{row['region']:8}{row['views']:5}  {row['method']:27}{row['cases']:5}{''.join(figures)}{refused}")
    if json_file:
        write_whole(json_file, json.dumps(rows, indent=1))
    return rows


def _runs_own(cts: Path, out: Path, keep_out: list[str] | None, credit: list[str] | None) -> "Dataset":
    from igrt_engine.training.dataset import INDEX
    from igrt_engine.training.prepare import IN_A_RUN, reopen

    folder = out / IN_A_RUN
    if out.resolve() == cts.resolve():
        raise InputError(f"{out}: the run's files would lie among the CTs; give --out a folder of its own")
    return reopen(folder, cts, keep_out) if (folder / INDEX).is_file() else _prepared(cts, folder, keep_out, credit)


def _prepared(
    cts: Path, out: Path, keep_out: list[str] | None, credit: list[str] | None, spacing_mm: float = 2.5
) -> "Dataset":
    from igrt_engine.training.prepare import prepare

    with _progress("Preparing") as show:
        return prepare(cts, out, keep_out=keep_out or None, credits=credit or (), spacing_mm=spacing_mm, on_scan=show)


@contextmanager
def _progress(title: str, shown: bool = True) -> Iterator[Callable[[float, str], None]]:
    """A bar on a terminal, and a line for each twentieth in a log."""
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    console, logged = Console(stderr=True, quiet=not shown), 0
    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[text]}", markup=False))
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=1, text="")

        def show(progress: float, text: str) -> None:
            nonlocal logged
            bar.update(task, completed=progress, text=text)
            if not console.is_terminal and int(20 * progress) > logged:
                logged = int(20 * progress)
                console.print(f"{title}, {progress:.0%}: {text}", markup=False, soft_wrap=True)

        yield show


def main() -> None:
    running.run(app, "igrt-train")


if __name__ == "__main__":
    main()
