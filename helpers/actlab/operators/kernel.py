"""A __global__ function as Python launches it: kernel[grid, block](x, y, n)."""

import functools
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, NoReturn, Self

import torch
from torch import Tensor

from ..common.errors import with_short_errors
from ..compiler import gpu_output
from ..compiler.declarations import Declaration
from ..compiler.extension import DRY_RUN_LIMIT, Extension
from ..compiler.kernels import BuiltKernel, Configuration, Size
from ..compiler.project import Target
from ..emulator.session import current_session
from . import kernel_arguments, untracked


class Kernel:
    def __init__(self, extension: Extension, declaration: Declaration) -> None:
        self.extension, self.__name__, self._declaration = extension, declaration.name, declaration

    def __repr__(self) -> str:
        return (
            f"<kernel {self.__name__}({', '.join(self._declaration.parameter_names)}) of {self.extension.project.name}>"
        )

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @with_short_errors
    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        launch = f"{self.__name__}[blocks, threads]({', '.join(self._declaration.parameter_names)})"
        raise TypeError(f"{self.__name__} is a kernel, which is launched as {launch}, and returns nothing")

    def __getitem__(self, configuration: Any) -> Callable[..., None]:
        return functools.partial(self._launch, configuration)

    def _launch(self, configuration: Any, /, *args: Any, **kwargs: Any) -> None:
        if torch.compiler.is_dynamo_compiling():  # it cannot know what a kernel does to its tensors
            return torch.compiler.disable(self._launch)(configuration, *args, **kwargs)
        return self._launch_now(configuration, args, kwargs)

    @with_short_errors
    def _launch_now(self, configuration: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if obstacle := self._declaration.obstacle:
            cure = "Make it a __device__ function, and call that from a plain __global__ one for each type"
            cure = cure if obstacle == "a template" else "Give each kernel a name of its own"
            raise TypeError(f"{self.__name__} is {obstacle}, so Python cannot tell which one to launch. {cure}.")
        untracked.refuse_tracers(f"a launch of {self.__name__}")
        how, session = _configuration(self.__name__, configuration), current_session()
        args, kwargs = session.arguments(args, kwargs) if session else (args, kwargs)
        first = next((value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)), None)
        device = kernel_arguments.device_without_tensors() if first is None else first.device
        device = torch.device("cpu") if session and session.sampling else device
        built: BuiltKernel = self.extension.built(Target.of(device)).members[self.__name__]
        values = kernel_arguments.bind(self.__name__, built.parameters, args, kwargs)
        packed = kernel_arguments.pack(self.__name__, built.parameters, values, device)
        pairs = list(zip(built.parameters, values, strict=True))
        if device.type == "cpu":
            self.extension.run_checked(lambda: built.launch(how, packed, 0), {one.name: value for one, value in pairs})
        else:
            if session and first is not None and math.prod(how.grid) * math.prod(how.block) <= 8 * DRY_RUN_LIMIT:
                self.extension.dry_run(functools.partial(self._launch_now, configuration), args, kwargs)
            launch = functools.partial(built.launch, how, packed, device.index)
            gpu_output.call_and_show(launch) if self.extension.prints else launch()
        # Autograd then notices if a tensor that it saved has changed.
        written = [value for one, value in pairs if one.is_writable and value is not None]
        torch.autograd.graph.increment_version(written)
        for tensor in written if (sources := untracked.needing_gradients(values)) else ():
            untracked.refuse_backward(f"a launch of {self.__name__}", tensor, sources)


def _configuration(name: str, given: Any) -> Configuration:
    if not isinstance(given, tuple) or len(given) not in (2, 3):
        raise TypeError(
            f"{name}[...] takes the grid, the block and, if needed, shared bytes, as in {name}[8, 256]; got {given!r}"
        )
    shared_bytes = _whole(name, "shared bytes", given[2]) if len(given) == 3 else 0
    return Configuration(_size(name, "grid", given[0]), _size(name, "block", given[1]), shared_bytes)


def _size(name: str, what: str, given: Any) -> Size:
    lengths = [_whole(name, what, one) for one in (given if isinstance(given, tuple | list) else [given])]
    if not 1 <= len(lengths) <= 3:
        raise ValueError(f"{name}: the {what} has one to three dimensions, got {given!r}")
    x, y, z = [*lengths, 1, 1][:3]
    return x, y, z


def _whole(name: str, what: str, given: Any) -> int:
    if type(given) is not int and not isinstance(given, numbers.Integral):
        hint = ". To divide and round up, write (n + 255) // 256" * isinstance(given, float)
        raise TypeError(
            f"{name}: expected a whole number for the {what}, got {type(given).__name__} {given!r:.40}{hint}"
        )
    if not 0 <= int(given) < 1 << 32:
        raise ValueError(f"{name}: the {what} cannot be {given}")
    return operator.index(given)
