"""Time the course's kernels beside eager PyTorch, torch.compile and a copy."""

import argparse
from pathlib import Path

from .. import tasks
from ..compiler import toolchain
from ..timing.costs import measure_costs
from ..timing.suite import run_suite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"any of {', '.join(tasks.TASKS)} (default: all)")
    parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR", help="default: results")


def run(options: argparse.Namespace) -> int:
    chosen = [tasks.resolve(name) for name in options.tasks or tasks.TASKS]
    if toolchain.device().type != "cuda":
        print("No GPU is usable here (`actlab doctor` says why), so no kernel is timed and no file is written.")
        print("`actlab plots` draws the recorded runs. What this machine can measure:")
        for task in chosen:
            print(f"\n{task.name}", *(f"  {name}: {value}" for name, value in measure_costs(task).items()), sep="\n")
        return 0
    options.out.expanduser().mkdir(parents=True, exist_ok=True)
    any_wrong = False
    for task in chosen:
        sweep = run_suite(task)
        sweep.results.save(options.out / f"{task.name}.json")
        print(sweep.results, f"Saved {options.out / task.name}.json\n", sep="\n", flush=True)
        any_wrong |= bool(sweep.wrong)
    return int(any_wrong)
