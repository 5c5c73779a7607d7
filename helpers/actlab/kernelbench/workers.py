"""Starts the processes that run solution files, and sees that each ends, with all that it started."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from . import worker
from .child import Child, memory_for_each


class Workers:
    """Each is forked from a server that has imported PyTorch, and has used neither OpenMP's threads nor CUDA."""

    def __init__(self, jobs: int) -> None:
        self.memory, self.jobs = memory_for_each(jobs), jobs
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([f"{__package__}.preload"])

    @contextlib.contextmanager
    def running(self) -> Iterator[Child]:
        ours, theirs = Pipe()
        output, their_output = Pipe(duplex=False)  # whatever the file prints must not get into --json
        process = self._context.Process(target=_work, args=(theirs, their_output, dict(os.environ)))
        with ours, output:
            with theirs, their_output:
                process.start()
            try:
                with _ending_with_the_block(process.pid):
                    yield Child(process, ours, output.fileno())
            finally:
                process.kill()  # it may not have a group of its own yet
                process.join()


def _work(watcher: Connection, output: Connection, environment: dict[str, str]) -> None:
    os.setsid()
    with output, Path(os.devnull).open() as nothing:
        for standard, new in enumerate([nothing.fileno(), output.fileno(), output.fileno()]):
            os.dup2(new, standard)
    os.environ.clear()
    os.environ.update(environment, ACTLAB_PROGRESS="0")
    del sys.argv[1:]
    # Else a lock that a library makes, as tqdm does, is reported as leaked when this process is killed.
    multiprocessing.set_start_method("fork", force=True)
    if sys.path[0] in ("", str(Path.cwd())):
        del sys.path[0]  # its files would hide a solution's imports
    worker.main(watcher)


def _ending_with_the_block(group: int | None) -> subprocess.Popen[bytes]:
    # Its input closes when the block ends, and also when this process is killed and can do nothing itself.
    ends_the_group = ["/bin/sh", "-c", f"read _; kill -KILL -{group}"]
    return subprocess.Popen(ends_the_group, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)
