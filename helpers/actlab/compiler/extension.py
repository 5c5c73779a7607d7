"""One call of torch.utils.cpp_extension.load, shielded from that function's habits."""

import contextlib
import logging
import os
import re
import shlex
import subprocess
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from ..common.errors import UnsupportedError
from . import toolchain
from .nvcc import linked_into, with_linked_includes

_one_build_at_a_time = threading.RLock()  # a build changes the process's environment


class CompilerFailed(Exception):
    """Its text is the build's log."""


def build_and_load(
    folder: Path,
    files: Mapping[str, str],
    *,
    host_flags: Sequence[str],
    nvcc_flags: Sequence[str] | None = None,
    link_flags: Sequence[str] = (),
    is_python_module: bool = False,
) -> Path:
    """Builds `files` (name -> text) in the empty `folder`, and returns the library, already loaded."""
    for name, text in files.items():
        (folder / name).write_text(text + "\n", encoding="utf-8")
    # cpp_extension skips a name that it has seen in this process, even if that build failed.
    name = f"actlab_{uuid.uuid4().hex[:12]}"
    on_gpu = nvcc_flags is not None
    with _one_build_at_a_time, _prepared(folder, on_gpu) as cpp_extension:
        try:
            cpp_extension.load(
                name,
                [str(folder / file) for file in files if not file.endswith(".h")],
                extra_cflags=_quoted(host_flags),
                extra_cuda_cflags=_quoted(with_linked_includes(folder, nvcc_flags or [])),
                extra_ldflags=_quoted([*link_flags, "-L."]),
                build_directory=str(folder),
                with_cuda=on_gpu,
                is_python_module=is_python_module,
            )
        except (RuntimeError, OSError, ImportError) as error:
            raise CompilerFailed(f"{error}\n{error.__cause__ or ''}") from None
        finally:
            for leftover in folder.glob("*.o"):
                leftover.unlink()
    return folder / f"{name}.so"


def _quoted(flags: Sequence[str]) -> list[str]:
    """Flags go through ninja and then a shell, and cpp_extension quotes them for neither."""
    return [shlex.quote(flag).replace("$", "$$") for flag in flags]


@contextlib.contextmanager
def _prepared(folder: Path, on_gpu: bool) -> Iterator[Any]:
    ninja = toolchain.find_ninja()
    if ninja is None:
        raise UnsupportedError("ninja was not found: run `pip install ninja`")
    environment = {
        "PATH": os.pathsep.join([os.environ.get("PATH", os.defpath), str(ninja.parent)]),
        "CXX": " ".join(_quoted(toolchain.host_compiler().command)),
        "LC_ALL": "C.UTF-8",  # errors are parsed, so they must be in English
    }
    logger = logging.getLogger("torch.utils.cpp_extension")
    with mock.patch.object(logger, "disabled", True), mock.patch.dict(os.environ, environment):
        from torch.utils import cpp_extension

        settings: dict[str, Any] = {
            "TORCH_LIB_PATH": _quoted([cpp_extension.TORCH_LIB_PATH])[0],
            # It runs CXX as one word, and warns about any compiler but g++.
            "get_compiler_abi_compatibility_and_version": lambda compiler: (True, None),
            **_with_plain_paths(cpp_extension, folder),
        }
        if on_gpu:
            settings["CUDA_HOME"] = _link_toolkit(folder)
        with mock.patch.multiple(cpp_extension, **settings):
            yield cpp_extension


def _with_plain_paths(cpp_extension: Any, folder: Path) -> dict[str, Any]:
    """Stand-ins for two of its functions, which would hand ninja and nvcc a path that they expand."""
    include_paths, write_ninja_file = cpp_extension.include_paths, cpp_extension._write_ninja_file

    def linked_include_paths(*args: Any, **kwargs: Any) -> list[str]:
        return [linked_into(folder, path) for path in include_paths(*args, **kwargs)]

    def write_with_relative_sources(sources: list[str], **rest: Any) -> None:
        with mock.patch.object(os.path, "abspath", lambda path: path):
            write_ninja_file(sources=[Path(source).name for source in sources], **rest)

    return {"include_paths": linked_include_paths, "_write_ninja_file": write_with_relative_sources}


def _link_toolkit(folder: Path) -> str:
    """Lays out a CUDA_HOME in `folder`, since pip, conda and Debian each scatter the real one differently."""
    nvcc = toolchain.require_nvcc().command[0]
    home = folder / "cuda"
    (home / "bin").mkdir(parents=True)
    (home / "bin/nvcc").write_text(f'#!/bin/sh\nexec {shlex.quote(nvcc)} "$@"\n')
    (home / "bin/nvcc").chmod(0o755)
    plan = subprocess.run([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull], capture_output=True, text=True).stderr
    if headers := re.search(r'INCLUDES="-I([^"]+)"', plan):
        (home / "include").symlink_to(headers[1])
    # The runtime that torch has loaded. A toolkit from pip has no libcudart.so to link against.
    if runtime := re.search(r"/.*/libcudart[^/\n]*\.so[.\d]*$", Path("/proc/self/maps").read_text(), re.MULTILINE):
        (folder / "libcudart.so").symlink_to(runtime[0])
    return home.name  # relative to the folder in which ninja runs, and so free of spaces
