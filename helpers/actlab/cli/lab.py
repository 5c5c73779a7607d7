"""Open the course in JupyterLab; with DIR, first copy it there, never over an edit."""

import argparse
import importlib.util
import os
import sys
from pathlib import Path

from ..common.files import write_atomically
from ..course import location

_FIRST_LESSON = "notebooks/00_start.ipynb"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="where your own copy of the course goes")
    parser.add_argument("--copy-only", action="store_true", help="stop after copying")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    parser.add_argument("--port", type=int, help="default: 8888, or the next that is free")


def run(options: argparse.Namespace) -> int:
    if options.folder:
        root = options.folder.expanduser().resolve()
        copy_course(root)
    else:
        root = location.current()
        if options.copy_only or (location.IS_INSTALLED and root == location.PACKAGED):
            raise ValueError("say where your copy of the course should go, as in `actlab lab my-course`")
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


def copy_course(root: Path) -> None:
    if root.exists() and not root.is_dir():
        raise NotADirectoryError(f"{root} is a file: give a folder")
    copied, kept = 0, []
    for folder in ("notebooks", "kernels"):
        for original in sorted(path for path in (location.PACKAGED / folder).iterdir() if path.is_file()):
            copy = root / folder / original.name
            if not os.path.lexists(copy):
                write_atomically(copy, original.read_bytes())
                copied += 1
            elif not copy.is_file() or copy.read_bytes() != original.read_bytes():
                kept.append(f"{folder}/{original.name}")
    print(f"Copied {copied} files to {root}.")
    if kept:
        print(f"Kept your version of {', '.join(kept)}. Delete a file to get the original back.")
