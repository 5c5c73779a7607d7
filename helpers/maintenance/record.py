"""`make record`: times the tasks, runs their lessons, and stores both in the checkout. Not a public command."""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from actlab import tasks
from actlab.common.files import write_atomically
from actlab.common.shell import RECORDING_ARGUMENT
from actlab.compiler import toolchain
from actlab.course import location, releases
from actlab.timing import recordings
from actlab.timing.suite import run_suite

from . import peers
from .cards.measure import MEASURED, measure_card, write_card
from .figures_page import update_docs
from .llama import record_llama
from .own_code import record_own_code

_LESSONS = sorted((location.PACKAGED / "notebooks").glob("*.ipynb"))
_WITHOUT_GPU = ("fit", "lessons", "docs")


def record_timings(task: tasks.Task) -> None:
    sweep = run_suite(task)
    if sweep.wrong:
        raise SystemExit(f"{task.name} is not recorded: {' '.join(sweep.wrong.values())}")
    sweep.results.save(recordings.path_for(sweep.results))
    print(sweep.results, flush=True)


def run_lesson(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(
        notebook, timeout=900, record_timing=False, coalesce_streams=True, extra_arguments=[RECORDING_ARGUMENT]
    )
    modules = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    programs = [str(Path(sys.executable).parent), os.environ["PATH"]]
    variables = {"ACTLAB_PROGRESS": "0", "PYTHONPATH": os.pathsep.join(modules), "PATH": os.pathsep.join(programs)}
    variables["ACTLAB_CARD"] = recordings.recorded("relu").provenance.card  # whatever was calibrated here
    client.execute(cwd=str(path.parent), env=os.environ | variables)
    notebook.metadata.language_info = {"name": "python"}  # the rest differs from machine to machine
    write_atomically(path, f"{nbformat.writes(notebook)}\n".encode())
    print(f"Ran {path.name}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help="default: all")
    parser.add_argument(
        "--only",
        choices=["timings", "peers", "own-code", "llama", "card", *_WITHOUT_GPU],
        help="the last three need no GPU",
    )
    parser.add_argument("--jobs", type=int, default=1, help="lessons to run at once")
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(tasks.TASKS):
        parser.error(f"unknown task {unknown.pop()!r}: expected one of {', '.join(tasks.TASKS)}")
    if options.only not in _WITHOUT_GPU and toolchain.device().type != "cuda":
        parser.error("timing needs a GPU; `--only lessons` runs the lessons on the recorded timings")
    if options.only == "own-code" or not (options.only or options.tasks):
        record_own_code()
    if options.only == "peers" or not (options.only or options.tasks):
        for file in peers.FILES:
            peers.record_peers(file)
    if options.only == "llama" or not (options.only or options.tasks):
        record_llama()
    if options.only == "card" or not (options.only or options.tasks):
        write_card(measure_card())
    for measured in sorted(MEASURED.glob("*.json")) if options.only == "fit" else ():
        write_card(measured)
    if options.only in (None, "timings"):
        for name in options.tasks or tasks.TASKS:
            record_timings(tasks.TASKS[name])
    if options.only in (None, "lessons"):
        mentions = [f'\\"{name}\\"' for name in options.tasks]
        chosen = [
            path for path in _LESSONS if not mentions or any(word in path.read_text("utf-8") for word in mentions)
        ]
        with ThreadPoolExecutor(options.jobs) as pool:
            for lesson in [pool.submit(run_lesson, path) for path in chosen]:
                lesson.result()
    update_docs()
    releases.add_todays()


if __name__ == "__main__":
    main()
