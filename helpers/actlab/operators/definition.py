"""The one description of an operator, from which all that PyTorch needs of it is made."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._C import FunctionSchema

from ..common.errors import shorten
from ..compiler.extension import BuiltFunction, Extension
from .gradients import Rule, as_it_comes, in_order_of_signs, with_layout

_NUMBER = torch._C.UnionType([torch._C.NumberType.get(), torch._C.BoolType.get()])


@dataclass(frozen=True)
class Definition:
    schema: FunctionSchema
    rule: Rule  # on real tensors
    gradients: int  # how many backward returns
    fake: Callable[..., Any] | None = None  # gives empty results; without one, each is shaped like x
    takes_a_batch: bool = False  # it treats a new first dimension of x as so many separate calls
    joins_rows: bool = False  # with takes_a_batch: it works along the last dimension, and not element by element


def define(
    extension: Extension, name: str, schemas: dict[str, FunctionSchema], *, is_derived: bool = False, **options: Any
) -> Definition:
    """By the naming convention: NAME_backward makes NAME differentiable, and NAME_with_signs saves bits for it.

    NAME_backward_strided spares a gradient its copy, and so does a NAME_backward that a declaration has derived.
    NAME_backward_from_result replaces NAME_backward, takes the result in place of x, and a gradient as it comes.
    """
    saves_result = f"{name}_backward" not in schemas and f"{name}_backward_from_result" in schemas
    backward_name = f"{name}_backward" + "_from_result" * saves_result
    schema, backward = schemas[name], schemas.get(backward_name)
    forward = BuiltFunction(extension, name)
    if backward is None:
        reason = f"{name} has no backward: register {name}_backward beside it, as lesson 6 shows"
    else:
        incoming = len(backward.arguments) - len(schema.arguments)
        if saves_result and incoming == len(schema.returns) == 1:
            from_result = BuiltFunction(extension, backward_name)
            rule = Rule(name, forward, as_it_comes(from_result), saves_result=True)
            return Definition(schema, rule, len(backward.returns), **options)
        if not saves_result and 0 < incoming <= len(schema.returns):
            with_signs = BuiltFunction(extension, f"{name}_with_signs") if f"{name}_with_signs" in schemas else None
            plain = BuiltFunction(extension, backward_name)
            if f"{name}_backward_strided" in schemas and incoming == 1:
                strided = BuiltFunction(extension, f"{name}_backward_strided")
                kernel = in_order_of_signs(plain, strided) if with_signs else as_it_comes(strided)
            else:
                kernel = as_it_comes(plain) if is_derived else with_layout(plain, incoming)
            return Definition(
                schema, Rule(name, forward, kernel, incoming, with_signs), len(backward.returns), **options
            )
        arguments = ", ".join(["grad_y", *["y"] * saves_result, *(one.name for one in schema.arguments[saves_result:])])
        given = ", ".join(one.name for one in backward.arguments)
        reason = f"{backward_name} must take ({arguments}), and takes ({given})"
        if saves_result and len(schema.returns) != 1:
            reason = f"{backward_name} is for an operator with one result, and {name} has {len(schema.returns)}"

    def refuse(*_: Any) -> Any:
        error = NotImplementedError(reason)
        shorten(error)
        raise error

    # It raises only when it runs, so that a model compiles, as it runs eagerly, until backward is asked for.
    rule = Rule(name, forward, refuse, len(schema.returns))
    return Definition(schema, rule, sum(map(is_tensor, schema.arguments)), **options)


def is_tensor(argument: torch._C.Argument) -> bool:
    return isinstance(argument.type, torch._C.TensorType)


def bind(schema: FunctionSchema, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """Every argument by position, defaults included."""
    arguments = schema.arguments
    rest = arguments[len(args) :]
    given = {one.name: one.default_value for one in rest if one.has_default_value()} | kwargs
    if len(args) > len(arguments) or set(given) != {one.name for one in rest}:
        raise TypeError(f"the arguments do not fit {schema.name.rpartition(':')[2]}({str(schema).partition('(')[2]}")
    values = [*args, *(given[one.name] for one in rest)]
    return [
        value.item() if isinstance(value, Tensor) and one.type.isSubtypeOf(_NUMBER) else value  # it gets no gradient
        for one, value in zip(arguments, values, strict=True)
    ]
