"""A solution may rightly be written for its problem's full size alone. Failing at a smaller one is then no fault."""

import ast
import itertools
import operator
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from ..checking.report import Finding
from ..common.cpp_text import code_only
from ..common.errors import KernelError
from ..emulator import card
from ..estimating.calls import call_on_placeholders
from .cost import Cost, MadeOn, settings_of
from .problem_file import Sized

# These are wrong at any size.
AT_ANY_SIZE = {"build", "no-launch", "input-changed", "reused-output", "cached-result", "device", "gradient"}
FAULTS = {"out-of-bounds", "misaligned", "bad-launch", "raises", "crash", "hang", "deadlock"}
_OF_A_LAUNCH = re.compile(r"thread|block|tile|warp|grid|<<<|__launch_bounds__", re.IGNORECASE)


def full_size_named_in(solution: Path, full: Cost, small: Cost) -> int | None:
    """A length, or a product of lengths, that only the full size has and that the solution's code spells out."""
    telling = _lengths(full) - _lengths(small)
    return next((number for number in _numbers_used(ast.parse(solution.read_bytes())) if number in telling), None)


def _lengths(cost: Cost) -> set[int]:
    tails = (itertools.accumulate(reversed(shape), operator.mul) for shape in cost.shapes)
    return {*itertools.chain(*cost.shapes), *itertools.chain(*tails)}


def _numbers_used(tree: ast.Module) -> Iterator[int]:
    """Not those in a copy of the problem's own sizes, nor those on a line that sets up a launch."""
    code = [one for one in tree.body if not isinstance(one, ast.If) and not getattr(one, "name", "").startswith("get_")]
    is_size = [isinstance(one, ast.Assign) and not any(map(_is_text, ast.walk(one))) for one in code]
    kept = [one for one, size in zip(code, is_size, strict=True) if not size]
    used = {node.id for one in kept for node in ast.walk(one) if isinstance(node, ast.Name)}
    for one in itertools.compress(code, is_size):
        kept += [one] if used & {node.id for node in ast.walk(one) if isinstance(node, ast.Name)} else []
    documentation = {node.value for one in kept for node in ast.walk(one) if isinstance(node, ast.Expr)}
    for node in (node for one in kept for node in ast.walk(one) if isinstance(node, ast.Constant)):
        if type(node.value) in (int, float):
            yield from [int(node.value)] if abs(node.value) < 1e18 else []  # type: ignore[arg-type]
        elif isinstance(node.value, str) and node not in documentation:
            for line in code_only(node.value).splitlines():
                digits = [] if _OF_A_LAUNCH.search(line) else re.findall(r"(?<![\w.])\d{1,18}", line)
                yield from map(int, digits)


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def faults_at_full_size(finding: Finding, make_model: Callable[..., Any], full: Sized) -> bool:
    """Whether a few blocks of each launch, on tensors that take no memory, go wrong there too."""
    try:
        with MadeOn("meta"):
            model, inputs = make_model(*settings_of(full.module)), full.module.get_inputs()

        def call(state: dict[str, Any], *arguments: Any) -> Any:
            return torch.func.functional_call(model, state, arguments)

        with torch.no_grad():
            call_on_placeholders(call, (model.state_dict(), *inputs), {}, card.MULTIPROCESSORS, any_operator=True)
    except KernelError:
        return True
    except Exception as error:
        return finding.kind == "raises" and f"{type(error).__name__}: {str(error)[:40]}" in finding.message
    return False
