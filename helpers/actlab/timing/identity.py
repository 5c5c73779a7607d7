"""Which code a timing belongs to."""

import functools
import inspect
import io
import tokenize
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import functional, nn
from ..compiler.source import digest
from ..operators import forms, split_product, tensor_cores
from ..operators.loaded import LoadedOperator
from ..operators.packaged import packaged_source, rms_norm
from ..tasks import Task, is_course_task
from . import product_variants

# The course's Python contenders, by the names that results files give them.
_FUNCTIONS = {f"actlab.functional.{name}": getattr(functional, name) for name in functional.__all__}
_FUNCTIONS["actlab::rms_norm"] = rms_norm
_MODELS = {"actlab.nn.FusedChain": nn.FusedChain} | {
    f"actlab.timing.product_variants.{name}": getattr(product_variants, name)
    for name in ("TF32", "BFloat16", "SplitOnce")
}


@dataclass(frozen=True)
class Identity:
    origin: str
    code: tuple[str, ...]  # fingerprints

    def was_timed_in(self, fingerprint: str | None) -> bool:
        return set(self.code) <= set((fingerprint or "").split("+"))


def task_fingerprint(task: Task) -> str | None:
    """That of the task's kernels and, for a task with a model or a form, after a + that of the code around them."""
    return "+".join(_code_of(task, with_model=True)) if is_course_task(task) else None


def identify(contender: Callable[..., Any], task: Task) -> Identity | None:
    """None for Python code that is not the course's, since nothing says what that runs."""
    if isinstance(contender, functools.partial):
        inner = identify(contender.func, task)
        settings = [*map(repr, contender.args), *(f"{key}={value!r}" for key, value in contender.keywords.items())]
        return inner and Identity(f"{inner.origin}({', '.join(settings)})", inner.code)
    if isinstance(contender, LoadedOperator):
        return Identity(contender.__name__, (contender.source.used_fingerprint,))
    for origin, own in (_FUNCTIONS | _MODELS).items():
        if contender is own and is_course_task(task):
            return Identity(origin, _code_of(task, with_model=origin in _MODELS))
    return None


def _code_of(task: Task, *, with_model: bool) -> tuple[str, ...]:
    around = (
        [forms.fingerprint(task.form)] if task.form else [_model_fingerprint()] if with_model and task.model else []
    )
    return packaged_source(task.file).used_fingerprint, *around


@functools.cache
def _model_fingerprint() -> str:
    parts: list[Any] = [nn.FusedChain, tensor_cores, split_product, product_variants]
    return digest(
        packaged_source("tensor_cores").used_fingerprint, [_without_comments(inspect.getsource(one)) for one in parts]
    )


def _without_comments(source: str) -> list[str]:
    lines = source.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            lines[token.start[0] - 1] = lines[token.start[0] - 1][: token.start[1]]
    return [line.rstrip() for line in lines if line.strip()]
