"""An operator as Python calls it: straight to the kernel where that is safe, and else through the dispatcher."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, NoReturn, Self

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _dispatch_call_boxed, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.library import CustomOpDef

from ..common.errors import shorten
from ..compiler.registration import BeingTransformed
from ..emulator.session import current_session
from . import dispatcher, shapes, wrappers
from .definition import Definition, bind, is_tensor
from .gradients import Rule, as_tuple, needs_gradients


class Operator(CustomOpDef):
    """A CustomOpDef, so that torch.library.opcheck and register_fake take it.

    It does its own registration: that of its base class triples a call's cost, and imports Dynamo.
    """

    def __init__(self, definition: Definition) -> None:
        self.__name__ = self._name = definition.rule.name
        self._bare = definition.rule.forward
        forward = dispatcher.by_position(definition.schema, self._bare)
        self._definition = dataclasses.replace(definition, rule=dataclasses.replace(definition.rule, forward=forward))
        self._bare_backward = definition.rule.backward
        self.rule: Rule = dataclasses.replace(self._definition.rule, backward=self._backward)
        self._arguments = definition.schema.arguments
        self._takes_a_tensor = bool(self._arguments) and is_tensor(self._arguments[0])
        self.saves_signs = definition.rule.with_signs is not None
        self.in_place: Callable[..., Any] | None = None  # what `inplace=True` calls
        self._has_own_inplace = any(one.name == "inplace" for one in self._arguments)
        self._on_gpu: Any = None
        self._handle: Any = None
        self._surprise: str | None = None  # why a result cannot be taken to be shaped like x
        self._register()

    def _backward(self, *arguments: Any) -> Any:
        if not _are_functorch_transforms_active():
            return self._bare_backward(*arguments)
        batched = getattr(getattr(torch.ops, self._namespace), f"{self._name}_backward").default
        return dispatcher.by_position(batched._schema, batched)(*arguments)

    def _register(self) -> None:
        self._namespace = "actlab"
        self._opoverload = dispatcher.register("actlab", self._definition, self._require_shape)

    def _for_export(self) -> torch._ops.OpOverload:
        return self._opoverload

    def _through_dispatcher(self, *args: Any, **kwargs: Any) -> Any:
        if self._definition.takes_a_batch and any(wrappers.is_a_wrapper(one) for one in (*args, *kwargs.values())):
            arguments = bind(self._definition.schema, args, kwargs) if kwargs else args
            return wrappers.on_contents(self._name, self, arguments, -1 if self._definition.joins_rows else None)
        # Up to torch 2.11, is_exporting() is true under torch.compile too. torch 2.16 no longer has the flag.
        has_flag = hasattr(torch.compiler, "_is_exporting_flag")
        is_exporting = torch.compiler._is_exporting_flag if has_flag else torch.compiler.is_exporting()
        return (self._for_export() if is_exporting else self._opoverload)(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs and "inplace" in kwargs and not self._has_own_inplace and kwargs.pop("inplace"):
            if self.in_place is None:
                raise TypeError(
                    f"{self._name} takes no inplace=True: only a formula of one tensor does, "
                    f"or an operator with a {self._name}_in_place beside it"
                )
            return self.in_place(*args, **kwargs)
        if is_dynamo_compiling():
            return self._through_dispatcher(*args, **kwargs)
        # The whole call costs microseconds, so the common case asks as little as it can.
        try:
            if (
                (handle := self._handle)
                and args
                and type(x := args[0]) is Tensor
                and x.is_cuda
                and not (_len_torch_dispatch_stack() or current_session())
            ):
                if not (kwargs or x.requires_grad or forward_ad._current_level >= 0):
                    if len(args) == 1:
                        return _dispatch_call_boxed(handle, x)
                    for value in args[1:]:
                        if value.requires_grad if type(value) is Tensor else type(value) not in (float, int):
                            break  # it needs a gradient, or can override the call
                    else:
                        return _dispatch_call_boxed(handle, *args)
                if not (needs_gradients(*args, *kwargs.values()) or any(map(wrappers.is_a_wrapper, args[1:]))):
                    return self._on_gpu(*args, **kwargs)
            return self._call(args, kwargs)
        except BeingTransformed:
            return self._through_dispatcher(*args, **kwargs)
        except (RuntimeError, TypeError) as error:
            shorten(error)
            raise

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if session := current_session():  # before autograd notes where their gradients go
            args, kwargs = session.arguments(args, kwargs)
        x: Any = args[0] if args else kwargs.get(self._arguments[0].name) if self._arguments else None
        if self._takes_a_tensor and not torch.overrides.is_tensor_like(x):
            raise TypeError(
                f"{self._name}: expected a torch.Tensor, got {'nothing' if x is None else type(x).__name__}"
            )
        is_watched = _len_torch_dispatch_stack() and not current_session()  # a session's own mode looks inside
        if (type(x) is Tensor or type(x) is torch.nn.Parameter) and x.is_meta and not self._definition.fake:
            self._try_shapes(args, kwargs)
        is_plain = type(x) is Tensor and not (x.is_meta or x.is_nested or any(map(wrappers.is_a_wrapper, args[1:])))
        if not is_plain or is_watched or _is_tracing() or _are_functorch_transforms_active():
            return self._through_dispatcher(*args, **kwargs)
        if not needs_gradients(*args, *kwargs.values()):
            result = self._bare(*args, **kwargs)
        elif len(args) == len(self._arguments) == 1:
            result = self.rule(x)
        else:
            result = self.rule(*bind(self._definition.schema, args, kwargs))
        if self._on_gpu is None:
            self._handle, self._on_gpu = getattr(self._bare, "handle", None), getattr(self._bare, "on_gpu", None)
            self._note_shapes(x, result)
        return result

    def _try_shapes(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Before meta tensors take each result to be shaped like x. That holds for the course's operators."""

    def _note_shapes(self, x: Tensor, result: Any) -> None:
        for one in as_tuple(result):
            if isinstance(one, Tensor) and (one.shape, one.dtype) != (x.shape, x.dtype):
                self._surprise = f"returned {shapes.describe(one)} for {shapes.describe(x)}"

    def _require_shape(self) -> None:
        if self._surprise and not self._definition.fake:
            raise shapes.undeclared(self._name, self._surprise)

    @property
    def __signature__(self) -> inspect.Signature:
        def parameter(one: torch._C.Argument) -> inspect.Parameter:
            kind = inspect.Parameter.KEYWORD_ONLY if one.kwarg_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
            default = one.default_value if one.has_default_value() else inspect.Parameter.empty
            return inspect.Parameter(one.name, kind, default=default)

        inplace = (
            [inspect.Parameter("inplace", inspect.Parameter.KEYWORD_ONLY, default=False)]
            if self.in_place and not self._has_own_inplace
            else []
        )
        return inspect.Signature([*map(parameter, self._arguments), *inplace])

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _is_made_from_the_source(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{self._name} gets its kernels and its gradient from its CUDA source")

    register_kernel = register_autograd = register_vmap = _is_made_from_the_source
    register_torch_dispatch = register_autocast = set_kernel_enabled = _is_made_from_the_source
