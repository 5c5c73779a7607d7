"""What `actlab.load` returns: operators that pick their build by the device of their tensors."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._C import _any_requires_grad, _are_functorch_transforms_active, is_grad_enabled
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

from ..common.errors import BuildError, KernelError
from ..compiler import toolchain
from ..compiler.source import Source
from ..compiler.targets import Project, Target, build, emulator_runtime
from ..course import location
from ..emulator.redzones import call_kernel, guarded_on_cpu, tensors_among
from ..emulator.session import call_checked, sessions
from .gradients import Differentiable, Rule, WithoutBackward, with_layout

_REHEARSAL_LIMIT = 1 << 17  # elements; a larger call would take too long on the emulator


def load(name_or_path: str | Path) -> "Library":
    """Builds `kernels/NAME.cu`, or any .cu file, and returns its operators as attributes.

    Call it again after an edit, of a header too, to get the new code.
    """
    path = location.kernel_file(name_or_path)
    return Library(Project((Source.from_file(path, [location.current() / "kernels"]),)))


@functools.cache
def packaged_source(name: str) -> Source:
    return Source.from_file(location.PACKAGED / "kernels" / f"{name}.cu")


@functools.cache
def packaged(name: str, device: torch.device) -> "Library":
    """The course's own operators, whatever a learner has done to their copy."""
    return Library(Project((packaged_source(name),)), device)


def needs_gradients(*arguments: Any) -> bool:
    """Tangents count too, and so do gradients that vmap hides, so that they meet an error and are not dropped."""
    if forward_ad._current_level >= 0 and forward_ad._is_fwd_grad_enabled():
        return True
    if _are_functorch_transforms_active():
        arguments += tuple(torch.func.debug_unwrap(value) for value in arguments if isinstance(value, Tensor))
    return is_grad_enabled() and _any_requires_grad(*arguments)


class Library:
    """Built for `device` at once, and for the other target on first use."""

    def __init__(self, project: Project, device: torch.device | None = None, *, checked: bool = False) -> None:
        self._project = project
        self._cpu_target = Target.CHECKED if checked else Target.EMULATOR
        self._rehearses = project.is_stable and not project.keeps_namespace  # others take a minute to build
        self._builds: dict[Target, dict[str, Any]] = {}
        on_gpu = (device or toolchain.device()).type == "cuda"
        found = self._build(Target.GPU if on_gpu else Target.CHECKED if sessions else self._cpu_target)
        if not found and not project.keeps_namespace:
            raise BuildError(
                f"{project.name} builds, but registers no operator: end it with a line such as\n"
                '  ACTLAB_OPERATOR(my_function, "(Tensor x) -> Tensor")'
            )
        self._members = {
            name: Operator(self, name) if callable(value) and not isinstance(value, type) else value
            for name, value in found.items()
        }
        vars(self).update(self._members)

    def __getattr__(self, name: str) -> "Operator":
        if name.startswith("_"):
            raise AttributeError(name)
        raise AttributeError(f"{self._project.name} has no operator {name!r}; it has {', '.join(self._members)}")

    def __repr__(self) -> str:
        return f"<operators of {self._project.name}: {', '.join(self._members)}>"

    def _build(self, target: Target) -> dict[str, Any]:
        if target not in self._builds:
            with _disable_current_modes():
                self._builds[target] = build(self._project, target)
        return self._builds[target]

    def _call_checked(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(function, torch._ops.OpOverload):
            names = [argument.name for argument in function._schema.arguments]
            function = functools.partial(call_kernel, function)
        else:
            names = ["the input", *(f"argument {number}" for number in range(2, len(args) + 1))]
        arguments = dict(zip(names, args, strict=False)) | kwargs
        return call_checked(emulator_runtime(), lambda: function(*args, **kwargs), arguments, self._quote)

    def _quote(self, file: str, line: int) -> str | None:
        return next(filter(None, (source.quote(file, line) for source in self._project.all_sources)), None)


class Operator:
    def __init__(self, library: Library, name: str) -> None:
        self.__name__ = name
        self._library = library
        self._on_gpu: Callable[..., Any] | None = None

    @property
    def source(self) -> Source:
        return self._library._project.all_sources[-1]

    def __repr__(self) -> str:
        return f"<operator {self.__name__} of {self._library._project.name}>"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # The whole call costs microseconds, so the common case asks as little as it can.
        x = args[0] if args else None
        if type(x) is Tensor and x.is_cuda and self._on_gpu and not (x.requires_grad or kwargs or sessions):
            if len(args) == 1 and forward_ad._current_level < 0 and not _are_functorch_transforms_active():
                return self._on_gpu(x)
            if not needs_gradients(*args):
                return self._on_gpu(*args)
        if needs_gradients(*args, *kwargs.values()) and not self._library._project.is_python_module:
            return self._call_with_gradients(args, kwargs)
        return self._call(args, kwargs)

    def _call_with_gradients(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name, members = self.__name__, self._library._members
        if backward := members.get(f"{name}_backward"):
            rule = Rule(name, self._without_gradients, members.get(f"{name}_with_signs"), with_layout(backward))
            return Differentiable.apply(rule, *self._by_position(args, kwargs))
        reason = f"{name} has no backward: register {name}_backward beside it, as lesson 06 shows"
        tensors = tensors_among(args, kwargs)
        return WithoutBackward.apply(reason, lambda: self._call(args, kwargs), *tensors)

    def _without_gradients(self, *args: Any) -> Any:
        return self._call(args, {})

    def _by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        schema = next(iter(self._library._builds.values()))[self.__name__]._schema
        rest = schema.arguments[len(args) :]
        defaults = {one.name: one.default_value for one in rest if one.has_default_value()}
        if set(defaults | kwargs) != {one.name for one in rest}:
            raise TypeError(f"the arguments do not fit {self.__name__}({str(schema).partition('(')[2]}")
        values = [*args, *((defaults | kwargs)[one.name] for one in rest)]
        for place, (one, value) in enumerate(zip(schema.arguments, values, strict=False)):
            if isinstance(value, Tensor) and str(one.type) in ("float", "int", "bool"):
                values[place] = value.item()  # it stands for a number, and gets no gradient
        return values

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._on_gpu and not sessions and args and getattr(args[0], "is_cuda", False):
            return self._on_gpu(*args, **kwargs)
        if self._device_type(args, kwargs) == "cpu":
            return self._emulate(args, kwargs)
        if sessions:
            self._rehearse(args, kwargs)
        function = self._library._build(Target.GPU)[self.__name__]
        self._on_gpu = getattr(function, "_op", function)  # skips a layer of Python
        return function(*args, **kwargs)

    def _device_type(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        tensors = tensors_among(args, kwargs)
        if not tensors and not self._library._project.is_python_module:
            given = ", ".join(type(value).__name__ for value in (*args, *kwargs.values())) or "nothing"
            raise TypeError(f"{self.__name__}: expected a torch.Tensor, got {given}")
        for tensor in tensors:
            if tensor.device.type not in ("cpu", "cuda") or tensor.layout != torch.strided:
                raise RuntimeError(
                    f"{self.__name__}: expected a strided tensor on cuda or cpu, "
                    f"got a {str(tensor.layout).removeprefix('torch.')} one on {tensor.device}"
                )
        if len({tensor.device.type for tensor in tensors}) > 1:
            devices = " and ".join(str(tensor.device) for tensor in tensors)
            raise RuntimeError(f"{self.__name__}: expected all tensors on one device, got {devices}")
        return tensors[0].device.type if tensors else toolchain.device().type

    def _emulate(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        target = Target.CHECKED if sessions else self._library._cpu_target
        function = self._library._build(target)[self.__name__]
        if target is Target.EMULATOR:
            return function(*args, **kwargs)
        return self._library._call_checked(function, *args, **kwargs)

    def _rehearse(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Tries a GPU call on the emulator first, where a bad access does not spoil the CUDA context."""
        tensors = tensors_among(args, kwargs)
        if not self._library._rehearses or any(tensor.numel() > _REHEARSAL_LIMIT for tensor in tensors):
            return
        try:
            with _disable_current_modes():
                self._emulate(*guarded_on_cpu(args, kwargs))
        except BuildError:
            self._library._rehearses = False
        except KernelError:
            raise
        except RuntimeError:
            pass  # a refusal by the host code, which the real call repeats in its own words
