"""What is built into one library, and what it can be built for."""

import enum
import functools
import re
import subprocess
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from ..common.cpp_text import code_only
from ..course import releases
from . import declarations, toolchain
from .source import Source, read_text


class Target(enum.Enum):
    GPU = "the GPU"
    EMULATOR = "the emulator"

    @classmethod
    def of(cls, device: torch.device) -> "Target":
        return cls.GPU if device.type == "cuda" else cls.EMULATOR


class Kind(enum.Enum):
    KERNELS = "device code alone, which is no extension: Python launches its kernels"
    STABLE = "operators on PyTorch's stable ABI, as the course writes them"
    CLASSIC = "any other extension, such as one on torch/extension.h"
    SOLUTION = "what a solution file gives to cpp_extension: it has flags and a namespace of its own, so it loads once"
    PROGRAM = "a program with a main(), which is run and not loaded"


@dataclass(frozen=True)
class Project:
    """Usually a single .cu file."""

    kind: Kind
    sources: tuple[Source, ...]
    host_sources: tuple[Source, ...] = ()  # C++ that nvcc does not see
    host_flags: tuple[str, ...] = ()
    nvcc_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()

    @property
    def all_sources(self) -> tuple[Source, ...]:
        return self.host_sources + self.sources

    @property
    def name(self) -> str:
        return self.all_sources[-1].name

    @functools.cached_property
    def headers(self) -> frozenset[str]:
        """The libraries' headers that it includes, as the preprocessor finds them."""
        return frozenset(header for source in self.all_sources for header in _headers(source.text, *self.defines))

    @property
    def defines(self) -> tuple[str, ...]:
        return tuple(flag for flag in (*self.host_flags, *self.nvcc_flags) if flag.startswith("-D"))

    @functools.cached_property
    def own_code(self) -> str:
        """The code of every file that is not one of the course's as it shipped."""
        files = (file for source in self.all_sources for file in source.files.items())
        return "\n".join(code_only(text) for file, text in files if not releases.has_shipped(file, text))

    def includes(self, *prefixes: str) -> bool:
        return any(header.startswith(prefixes) for header in self.headers)

    def quote(self, file: str, line: int) -> str | None:
        return next(filter(None, (source.quote(file, line) for source in self.all_sources)), None)

    def to_plain(self) -> dict[str, Any]:
        """For a pickle, which should name no class that may move."""
        plain = {name: value for name, value in asdict(self).items() if name != "kind"}
        return plain | {"keeps_namespace": self.kind is Kind.SOLUTION}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Project":
        sources, host_sources = (tuple(Source(**one) for one in plain[name]) for name in ("sources", "host_sources"))
        if not plain["keeps_namespace"]:
            return of_source(sources[0])
        flags = (plain[name] for name in ("host_flags", "nvcc_flags", "link_flags"))
        return cls(Kind.SOLUTION, sources, host_sources, *flags)


def of_source(source: Source) -> Project:
    """Its kind goes by the headers that the preprocessor finds."""
    classic = Project(Kind.CLASSIC, (source,))
    if not classic.includes("torch/", "ATen/", "c10/", "pybind11/"):
        return classic if declarations.has_host_code(source.text) else Project(Kind.KERNELS, (source,))
    is_unstable = classic.includes("ATen/", "c10/", "torch/extension.h", "torch/types.h")
    return Project(Kind.STABLE, (source,)) if classic.includes("torch/csrc/stable/") and not is_unstable else classic


def of_device_code(name: str, text: str, header_folders: Sequence[Path]) -> Project | None:
    """None if the text has host code. Including the course's usual header is none: it gets the device's part."""
    text = re.sub(r'#\s*include\s*"elementwise.cuh"', '#include "packs.cuh"', text)
    if declarations.has_host_code((source := Source.from_text(name, text, header_folders)).text):
        return None
    return project if (project := of_source(source)).kind is Kind.KERNELS else None


def of_file(path: Path, header_folders: Sequence[Path]) -> Project:
    alone = of_device_code(path.name, read_text(path), [path.parent, *header_folders])
    return alone or of_source(Source.from_file(path, header_folders))


@functools.lru_cache(maxsize=64)
def _headers(text: str, *defines: str) -> list[str]:
    # The preprocessor decides which #include lines count and expands their macros. It is kept from opening any file:
    # that is slow, and -nostdinc leaves the folders of CPATH and the one that conda's compiler adds.
    text = re.sub(r"^[ \t]*#[ \t]*include\b", "ACTLAB_INCLUDE ", text, flags=re.MULTILINE)
    text = re.sub(r"(?<=ACTLAB_INCLUDE )[ \t]*<([^>\n]*)>", r'"\1"', text)  # no macro applies within a string
    # An #error may rest on a macro of those headers.
    text = re.sub(r"^[ \t]*#[ \t]*error\b", "//", text, flags=re.MULTILINE)
    flags = ["-E", "-P", "-nostdinc", "-I.", "-D__CUDACC__", "-DACTLAB_INCLUDE=ACTLAB_INCLUDED", *defines, "-xc++", "-"]
    command, here = [*toolchain.host_compiler().command, *flags], Path(__file__).parent
    code = subprocess.run(command, input=text, cwd=here, capture_output=True, encoding="utf-8", errors="replace").stdout
    return re.findall(r'ACTLAB_INCLUDED\s*[<"]([^>"\n]+)', code)
