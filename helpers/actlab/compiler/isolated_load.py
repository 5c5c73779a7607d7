"""Loads a new library in a forked child first: at a bad registration PyTorch aborts, or before 2.12 only prints."""

import ctypes
import os
import re
import resource
import signal
import tempfile
import warnings
from pathlib import Path

from ..common.errors import BuildError
from .project import Project

_SECONDS = 60  # another thread may have held one of PyTorch's locks at the fork; that is no verdict


def require_loadable(project: Project, library: Path) -> Path:
    with tempfile.TemporaryFile() as log:
        with warnings.catch_warnings(action="ignore"):  # of forking beside threads, which the alarm sees to
            child = os.fork()
        if child == 0:
            try:
                for number in (signal.SIGABRT, signal.SIGSEGV, signal.SIGALRM):
                    signal.signal(number, signal.SIG_DFL)
                signal.alarm(_SECONDS)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                for descriptor in (1, 2):
                    os.dup2(log.fileno(), descriptor)
                ctypes.CDLL(str(library))
            finally:
                os._exit(0)
        status = os.waitpid(child, 0)[1]
        log.seek(0)
        said = log.read().decode(errors="replace")
    reason = re.search(r"(?:Exception in aoti_torch|what\(\)):\s*(.*)", said)
    if not reason and not (os.WIFSIGNALED(status) and os.WTERMSIG(status) in (signal.SIGABRT, signal.SIGSEGV)):
        return library
    cause = reason[1][:300] if reason else "it crashed"
    raise BuildError(f"{project.name} builds, but PyTorch refuses to load it: {cause}", said)
