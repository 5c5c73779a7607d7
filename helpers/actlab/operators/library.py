"""What `actlab.load` and a %%cuda cell give: the operators of a source."""

import dataclasses
import functools
import pickle
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import torch
from torch.utils._pytree import tree_leaves

from ..common.errors import BuildError, with_short_errors
from ..compiler import declarations, loader, toolchain
from ..compiler.errors import diagnostics
from ..compiler.extension import BuiltFunction, Extension
from ..compiler.project import Kind, Project, Target, of_file
from ..course import copies, location
from . import forms, shapes, untracked
from .definition import Definition, define
from .in_place import InPlace, offers_in_place
from .kernel import Kernel
from .kernel_arguments import device_without_tensors
from .loaded import LoadedOperator
from .names import Fake


@with_short_errors
def load(name_or_path: str | Path) -> "Library":
    """Builds `kernels/NAME.cu`, or any .cu file, and returns its operators as attributes.

    A file with no host code gives its kernels instead.
    Call it again after an edit, of a header too, to get the new code.
    """
    copies.tell_once_if_outdated(location.current())
    path = location.kernel_file(name_or_path)
    return library_for(of_file(path, [location.headers_for(path)]))


_libraries: dict[tuple[Project, bool], "Library"] = {}  # an operator can be registered only once


def library_for(project: Project, device: torch.device | None = None, *, checked: bool | None = None) -> "Library":
    """Built for `device` at once, and for the other target on first use."""
    extension = Extension(lambda: project, checked=checked)
    to_run_main = "Its main() is for `actlab run`.\n" * any(declarations.has_main(one.text) for one in project.sources)
    device = device or (device_without_tensors() if project.kind is Kind.KERNELS else toolchain.device())
    built = extension.built(Target.of(device))
    if project.kind is Kind.KERNELS and not declarations.kernels_in(project.sources[0].text):
        raise BuildError(
            f"{project.name} builds, but defines no kernel. {to_run_main}Mark a kernel __global__, "
            'or register a formula with a line such as ACTLAB_ACTIVATION(my_formula, "(Tensor x) -> Tensor").'
        )
    if not built.members and project.kind in (Kind.STABLE, Kind.CLASSIC):
        raise BuildError(
            f"{project.name} builds, but registers no operator. {to_run_main}Write a function that "
            "takes and returns a Tensor, and end with a line such as\n"
            '  ACTLAB_OPERATOR(my_function, "(Tensor x) -> Tensor")\n'
            "Or keep only the kernels, with no host code, and launch them from Python."
        )
    if project.kind is not Kind.SOLUTION:
        diagnostics.warn_of_unset_variables(project, built.log)
    key = project, extension.checked
    if key not in _libraries:
        _libraries[key] = Library(extension, _members(extension, built))
    return _libraries[key]


def _members(extension: Extension, built: loader.Loaded) -> dict[str, Any]:
    if extension.project.kind is Kind.KERNELS:
        return {one.name: _Kernel(extension, one) for one in declarations.kernels_in(extension.project.sources[0].text)}
    if built.is_python_module:  # with no schema, there is nothing to make an operator from
        functions = {name for name, value in built.members.items() if callable(value) and not isinstance(value, type)}
        return built.members | {name: ModuleFunction(extension, name) for name in functions}
    schemas = {name: operator._schema for name, operator in built.members.items()}
    formulas = [name for name in schemas if hasattr(built.library, f"actlab_formula_{name}")]
    options: dict[str, dict[str, Any]] = {name: {"fake": shapes.broadcast, "takes_a_batch": True} for name in formulas}
    of_rows = [name for name in schemas if hasattr(built.library, f"actlab_rows_{name}")]
    options |= {name: {"fake": shapes.of_rows, "takes_a_batch": True, "joins_rows": True} for name in of_rows}
    definitions = {
        name: define(extension, name, schemas, is_derived=_is_derived(built, name), **options.get(name, {}))
        for name in schemas
    }
    # Called by hand, the parts of a differentiable operator have the results that the convention gives them.
    for name, whole in list(definitions.items()):
        parts: dict[str, Callable[..., Any]] = {
            "with_signs": functools.partial(shapes.with_signs, whole),
            "backward": _backward_fake(whole),
        }
        if name in formulas and _is_derived(built, name):
            parts["backward"] = shapes.broadcast_gradients
        for suffix, fake in parts.items():
            if part := definitions.get(f"{name}_{suffix}"):
                definitions[f"{name}_{suffix}"] = dataclasses.replace(part, fake=fake)
    for name in formulas:
        if definitions[name].gradients > 1 and _is_derived(built, name):
            definitions[name] = forms.with_learned_form(definitions[name], extension)
    operators = {name: _Operator(extension, definition) for name, definition in definitions.items()}
    for name, operator in operators.items():
        operator.in_place = InPlace(operator) if offers_in_place(name, schemas) else None
        operator.is_a_formula = name in formulas and _is_derived(built, name)
    return operators


def _is_derived(built: loader.Loaded, name: str) -> bool:
    """Whether a declaration made its backward, by the symbols that detail/registration.cuh leaves."""
    is_declared = any(hasattr(built.library, f"actlab_{kind}_{name}") for kind in ("formula", "elementwise", "rows"))
    return is_declared and not hasattr(built.library, f"actlab_registers_{name}_backward")


def _backward_fake(whole: Definition) -> Callable[..., Any]:
    return lambda grad_y, *rest: shapes.backward(whole, grad_y.stride(), grad_y, *rest)


class Library:
    def __init__(self, extension: Extension, members: dict[str, Any]) -> None:
        self._extension, self._members = extension, members
        self._kind = "kernel" if extension.project.kind is Kind.KERNELS else "operator"
        vars(self).update(members)

    def __getattr__(self, name: str) -> LoadedOperator:
        if name.startswith("_"):
            raise AttributeError(name)
        raise AttributeError(
            f"{self._extension.project.name} has no {self._kind} {name!r}; it has {', '.join(self._members)}"
        )

    def __repr__(self) -> str:
        return f"<{self._kind}s of {self._extension.project.name}: {', '.join(self._members)}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the source, and builds it again where it is opened."""
        declared = {name: fake for name, one in self._members.items() if (fake := getattr(one, "declared_fake", None))}
        fakes = {name: _pickled(fake.function) for name, fake in declared.items()}
        texts = {name: fake.text for name, fake in declared.items()}
        extension = self._extension
        return unpickle, (extension.project.to_plain(), extension.checked, sys.version_info[:2], fakes, texts)


def _pickled(fake: Callable[..., Any]) -> bytes:
    import cloudpickle  # pickle keeps only a function's name, and a notebook's `_` soon means something else

    return cloudpickle.dumps(fake)


def unpickle(
    project: dict[str, Any],
    checked: bool,
    python: tuple[int, int],
    fakes: dict[str, bytes],
    texts: dict[str, str | None] | None = None,
) -> Library:
    library = library_for(Project.from_plain(project), checked=checked)
    for name, fake in fakes.items():
        operator, text = getattr(library, name), (texts or {}).get(name)
        if python == sys.version_info[:2]:
            operator.declare(Fake(pickle.loads(fake), text))
        elif not operator.declared_fake:
            why = "was pickled with a register_fake by Python {}.{}, whose bytecode this one cannot run".format(*python)
            operator.await_declaration(why)
            it_was = f". It was:\n{text}" if text else "."
            warnings.warn(f"{shapes.undeclared(name, why)}{it_was}", stacklevel=2)
    return library


class _Member:
    """It is pickled as a name in its library."""

    extension: Extension
    __name__: str

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (_libraries[self.extension.project, self.extension.checked], self.__name__)


class _Operator(_Member, LoadedOperator):
    is_a_formula = False

    @functools.cached_property
    def packed(self) -> LoadedOperator:
        """Takes one projection in place of the formula's two tensors."""
        return _Form(self, "packed", forms.packed)

    @functools.cached_property
    def float8(self) -> Callable[..., tuple[torch.Tensor, torch.Tensor]]:
        """Gives e4m3 values, and a scale for each `group` of a row."""
        return forms.with_group(_Form(self, "float8", forms.float8))


class _Form(LoadedOperator):
    def __init__(self, formula: _Operator, name: str, define_form: Callable[..., Definition]) -> None:
        if not formula.is_a_formula:
            raise AttributeError(f"{formula.__name__}.{name} is for an ACTLAB_ACTIVATION whose backward is derived")
        self._formula, self._form_name, extension = formula, name, formula.extension
        definition = define_form(formula._definition.schema, lambda: extension.project, checked=extension.checked)
        forward: Any = definition.rule.forward
        super().__init__(forward.extension, definition)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._formula, self._form_name)


class _Kernel(_Member, Kernel):
    pass


class ModuleFunction(_Member, BuiltFunction):
    """A function of a PYBIND11_MODULE, of which autograd and tracers know nothing."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self.__call__)(*args, **kwargs)
        untracked.refuse_tracers(self.__name__)
        sources = untracked.needing_gradients(tree_leaves((args, kwargs)))
        results = super().__call__(*args, **kwargs)
        for one in tree_leaves(results) if sources else ():
            if isinstance(one, torch.Tensor) and not self._is_tracked(one):
                untracked.refuse_backward(self.__name__, one, sources)
        return results

    def _is_tracked(self, result: torch.Tensor) -> bool:
        """A kernel may have overwritten what PyTorch's operators made, as in `y = x.clone()`."""
        if result.grad_fn is None or "CppNode" in result.grad_fn.name():  # the latter is a torch::autograd::Function
            return result.grad_fn is not None
        return not any("<<<" in source.code for source in self.extension.project.sources)
