"""Open the course in JupyterLab; with DIR, first copy it there or renew it, never over an edit."""

import argparse
import importlib.util
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from ..course import copies, location

_FIRST_LESSON = "notebooks/00_start.ipynb"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="where your own copy of the course goes")
    parser.add_argument("--copy-only", action="store_true", help="stop after copying")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    parser.add_argument("--port", type=int, help="default: 8888, or the next that is free")


def run(options: argparse.Namespace) -> int:
    if options.folder:
        root = options.folder.expanduser().resolve()
        print(*_describe(copies.update(root), root), sep="\n")
    else:
        root = location.current()
        if options.copy_only or (location.IS_INSTALLED and root == location.PACKAGED):
            raise ValueError("say where your copy of the course should go, as in `actlab lab my-course`")
        if copies.survey(root).renewed:
            print(f"This copy is from an earlier release. To renew it: actlab lab {shlex.quote(str(root))}")
    if not options.copy_only:
        _become_jupyterlab(root, options)
    return 0


def _become_jupyterlab(root: Path, options: argparse.Namespace) -> None:
    if importlib.util.find_spec("jupyterlab") is None:
        raise ValueError("JupyterLab is not installed: pip install jupyterlab")
    command = [sys.executable, "-m", "jupyterlab", *_settings(root, options)]
    # The python3 kernel is started from PATH, and must be this environment's.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    sys.stdout.flush()
    os.execve(sys.executable, command, os.environ | {"PATH": path, "JUPYTER_PREFER_ENV_PATH": "1"})


def _settings(root: Path, options: argparse.Namespace) -> list[str]:
    return [
        f"--ServerApp.root_dir={root}",
        "--ServerApp.ip=127.0.0.1",
        f"--LabApp.default_url=/lab/tree/{_FIRST_LESSON}",
        # Without these, JupyterLab opens with questions about news and updates.
        f"--LabApp.app_settings_dir={Path(__file__).with_name('lab_settings')}",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        *(["--allow-root"] if os.geteuid() == 0 else []),  # as in a container
        *(["--no-browser"] if options.no_browser else []),
        *([f"--port={options.port}"] if options.port is not None else []),
    ]


def _describe(outcome: copies.Outcome, root: Path) -> Iterator[str]:
    yield f"Copied {len(outcome.copied)} files to {root}."
    if outcome.renewed:
        yield f"Renewed {', '.join(outcome.renewed)}, which you had not changed. The old ones are in {outcome.backup}."
    if outcome.kept:
        yield f"Kept your version of {', '.join(outcome.kept)}. Move a file away to get the original back."
    if outcome.kept_but_revised:
        yield (
            f"The course's own {', '.join(outcome.kept_but_revised)} may be newer than what you started from: "
            f"compare with {location.PACKAGED}."
        )
