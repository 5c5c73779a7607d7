"""Export speedup and bandwidth curves, with their data as CSV. Needs no GPU."""

import argparse
from pathlib import Path

from .. import tasks
from ..timing.recordings import all_recorded
from ..timing.results import Results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results",
        nargs="*",
        type=Path,
        metavar="RESULTS",
        help="files, or folders of them (default: the recorded runs)",
    )
    parser.add_argument("--recorded", action="store_true", help="draw the recorded cards beside RESULTS")
    parser.add_argument("--out", type=Path, default=Path("figures"), metavar="DIR", help="default: figures")
    parser.add_argument("--format", nargs="+", choices=["png", "svg", "pdf"], help="default: all three")


def run(options: argparse.Namespace) -> int:
    from ..plots.export import FORMATS, export

    runs = [Results.load(file) for path in options.results for file in _files(path)]
    if options.recorded or not runs:
        wanted = [name for name in tasks.TASKS if not runs or any(run.task == name for run in runs)]
        runs += [run for name in wanted for run in all_recorded(name)]
    written = list(export(runs, options.out, options.format or FORMATS))
    print(f"Wrote {len(written)} files to {options.out}")
    return 0


def _files(path: Path) -> list[Path]:
    files = sorted(path.glob("*.json")) if path.is_dir() else [path]
    if not files or not path.exists():
        raise FileNotFoundError(f"{path} holds no .json file" if path.is_dir() else f"{path} does not exist")
    return files
