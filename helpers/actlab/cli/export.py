"""Write a task's tuned kernel as a self-contained KernelBench solution."""

import argparse
from pathlib import Path

from .. import tasks
from ..common.files import write_atomically
from ..kernelbench.export import TASKS, solution


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help=f"one of {', '.join(TASKS)}")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE")
    parser.add_argument("--tensor-cores", action="store_true", help="fused_chain only: the split float16 product")
    parser.add_argument("--force", action="store_true", help="replace FILE if it holds something else")


def run(options: argparse.Namespace) -> int:
    task = tasks.resolve(options.task)
    if options.tensor_cores and not task.model:
        raise ValueError(f"{task.name} has no matrix product, so --tensor-cores does not apply")
    text = solution(task, options.tensor_cores).encode()
    if options.out.is_file() and not options.force and options.out.read_bytes() not in (text, b""):
        raise FileExistsError(f"{options.out} exists and differs: pass --force to replace it")
    write_atomically(options.out, text)
    print(f"Wrote {options.out}")
    return 0
