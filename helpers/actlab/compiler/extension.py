"""A project's functions, which pick their build by the device of their tensors."""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ..common.errors import BuildError, KernelError
from ..course import releases
from ..emulator.redzones import call_kernel, copies_on_cpu, tensors_among
from ..emulator.session import call_checked, call_unchecked, current_session
from . import gpu_output, loader, toolchain
from .project import Kind, Project, Target

DRY_RUN_LIMIT = 1 << 17  # elements; a larger call would take too long on the emulator


class Extension:
    """Reads its project, and builds it for each target, on first use."""

    def __init__(self, read_project: Callable[[], Project], *, checked: bool | None = None) -> None:
        self._read_project, self._checked = read_project, checked
        self._builds: dict[Target, loader.Loaded] = {}

    @functools.cached_property
    def project(self) -> Project:
        return self._read_project()

    @functools.cached_property
    def checked(self) -> bool:
        """On the emulator. Unless it was said, only the course's own code, unedited, goes without checks."""
        return not self.is_as_shipped if self._checked is None else self._checked

    @functools.cached_property
    def is_as_shipped(self) -> bool:
        return all(releases.has_shipped(*file) for source in self.project.all_sources for file in source.files.items())

    @functools.cached_property
    def prints(self) -> bool:
        """Its calls then wait for the GPU. Not those of a solution file, which are timed and show nothing."""
        calls_printf = any(re.search(r"\bprintf\s*\(", source.code) for source in self.project.all_sources)
        return calls_printf and self.project.kind is not Kind.SOLUTION

    def built(self, target: Target) -> loader.Loaded:
        if target not in self._builds:
            with _disable_current_modes():
                self._builds[target] = loader.build(self.project, target)
        return self._builds[target]

    @functools.cached_property
    def takes_dry_runs(self) -> bool:
        if self.project.kind not in (Kind.KERNELS, Kind.STABLE):
            return False  # building it would take a minute
        try:
            self.built(Target.EMULATOR)
        except BuildError:
            return False
        return True

    def call_checked(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a function of the emulator's build, with its checks."""
        if isinstance(function, torch._ops.OpOverload):
            names = [argument.name for argument in function._schema.arguments]
            function, operator = functools.partial(call_kernel, function), function.overloadpacket.__name__
        else:
            names = ["the input", *(f"argument {number}" for number in range(2, len(args) + 1))]
            operator = ""
        arguments = dict(zip(names, args, strict=False)) | kwargs
        return self.run_checked(lambda: function(*args, **kwargs), arguments, operator)

    def run_checked(self, function: Callable[[], Any], arguments: dict[str, Any], operator: str = "") -> Any:
        return call_checked(loader.emulator_runtime(), function, arguments, self, operator)

    def dry_run(self, emulate: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Tries a GPU call on the emulator first, where a bad access does not spoil the CUDA context."""
        is_small = all(tensor.numel() <= DRY_RUN_LIMIT for tensor in tensors_among(args, kwargs))
        if not is_small or not self.takes_dry_runs:
            return
        try:
            with _disable_current_modes():
                emulate(*copies_on_cpu(args, kwargs))
        except KernelError:
            raise
        except RuntimeError:
            pass  # a refusal by the host code, which the real call repeats in its own words


class BuiltFunction:
    """One function of an extension, on real tensors and with no gradients."""

    def __init__(self, extension: Extension, name: str) -> None:
        self.extension, self.__name__ = extension, name
        self.on_gpu: Callable[..., Any] | None = None  # the bare function, once it has been built
        self.handle: Any = None  # and the dispatcher's, for an operator

    def __repr__(self) -> str:
        return f"<function {self.__name__} of {self.extension.project.name}>"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        session = current_session()
        if self.on_gpu and not session and args and getattr(args[0], "is_cuda", False):
            return self.on_gpu(*args, **kwargs)
        args, kwargs = session.arguments(args, kwargs) if session else (args, kwargs)
        if self._device_type(args, kwargs) == "cpu":
            return self._emulate(args, kwargs)
        if session:
            self.extension.dry_run(self._emulate, args, kwargs)
        function = self.extension.built(Target.GPU).members[self.__name__]
        if self.extension.prints:
            return gpu_output.call_and_show(lambda: function(*args, **kwargs))
        self.handle = getattr(function, "_handle", None)
        self.on_gpu = getattr(function, "_op", function)  # skips a layer of Python
        return function(*args, **kwargs)

    def _device_type(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        tensors = tensors_among(args, kwargs)
        for tensor in tensors:
            if tensor.device.type not in ("cpu", "cuda") or tensor.layout != torch.strided:
                raise RuntimeError(
                    f"{self.__name__}: expected a strided tensor on cuda or cpu, "
                    f"got a {str(tensor.layout).removeprefix('torch.')} one on {tensor.device}"
                )
        if len({tensor.device.type for tensor in tensors}) > 1:
            if self.extension.project.kind is not Kind.STABLE:
                return "cuda"  # its host code may rightly read a tensor on the CPU
            devices = " and ".join(str(tensor.device) for tensor in tensors)
            raise RuntimeError(f"{self.__name__}: expected all tensors on one device, got {devices}")
        return tensors[0].device.type if tensors else toolchain.device().type

    def _emulate(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function = self.extension.built(Target.EMULATOR).members[self.__name__]
        if not (self.extension.checked or current_session()):
            return call_unchecked(loader.emulator_runtime(), lambda: function(*args, **kwargs))
        return self.extension.call_checked(function, *args, **kwargs)
