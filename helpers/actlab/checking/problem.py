"""A candidate and its reference, as two functions of the same tensors."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..tasks import Task
from ..tasks.signature import Shape, Signature
from . import inputs
from .agreement import Unjudgeable
from .inference import named_as_in, signature_of
from .inputs import Case, Layout, Pattern
from .paste import AsWritten

Function = Callable[..., Any]

MOST_ELEMENTS = {"cpu": 1 << 22, "cuda": 1 << 28}  # of an example


class Problem:
    variants: Mapping[str, Callable[[], "Problem"]] = {}  # with other constructor arguments, named by that call
    wide_layers: Mapping[int, int] = {}  # widths of x that bring a model with that many output features
    has_constant_weights = False  # and may be given others
    full_shape: Shape | None = None  # at which the problem is posed and timed, if the probes do not reach that
    is_of_the_course = False  # so its reference takes any values
    as_written: AsWritten | None = None  # by the user, if a line can call the candidate as it is called here

    def __init__(self, candidate: Function, task: Task, signature: Signature) -> None:
        self.candidate, self.task, self.signature = candidate, task, signature
        self.is_of_the_course = signature is task.signature

    def fit(self, shape: Shape) -> Shape:
        return self.signature.fit(shape)

    def case(
        self, shape: Shape, pattern: Pattern | None = None, *, plain: bool = False, layout: Layout | None = None
    ) -> Case:
        return inputs.build(self.signature, self.fit(shape), pattern, plain=plain, layout=layout)

    def ordinary(self, device: torch.device) -> list[Case]:
        """Inputs of no special size, value or layout. The reference must take the first."""
        signature = self.signature
        if not signature.is_resizable:
            # Examples often come from torch.rand, and so are never negative.
            is_plain = signature.main.is_labels or signature.main.dtype.itemsize == 1
            both_signs = [] if is_plain else [inputs.example(signature, "(4 * {} - 2)")]
            cases = [inputs.example(signature), *both_signs]
        else:
            given = [inputs.example(signature)] if signature.has_example and example_fits(signature, device) else []
            cases = [*(self.case(inputs.SAFE_SHAPE, pattern) for pattern in self.ordinary_patterns), *given]
        return [*cases, *([replace(cases[0], varies_weights=True)] if self.has_constant_weights else [])]

    @property
    def ordinary_patterns(self) -> list[Pattern]:
        return [
            inputs.wave(),
            inputs.wave(20),
            *([] if self.signature.is_elementwise else [inputs.uneven, inputs.negative]),
        ]

    def functions(self, x: Tensor) -> tuple[Function, Function]:
        """Candidate and reference, which take the arguments and then the weights."""
        return self.candidate, self.task.reference

    def weights(self, x: Tensor) -> dict[str, Tensor]:
        return {}

    def may_change(self, name: str) -> bool:
        return False

    def may_vary(self, name: str) -> bool:
        """Whether that weight may be given other values."""
        return not self.may_change(name)


class ModelProblem(Problem):
    """Modules with weights. Both run on the reference's, which count among the arguments."""

    def __init__(
        self, models: Callable[[int], tuple[torch.nn.Module, torch.nn.Module]], task: Task, signature: Signature
    ) -> None:
        """`models(width)` gives candidate and reference."""
        self.task, self.signature, self._models = task, signature, functools.cache(models)
        self._buffers: set[str] = set()
        self._matching_names = functools.cache(matching_names)

    def functions(self, x: Tensor) -> tuple[Function, Function]:
        candidate, reference = self._models(x.shape[-1] if x.dim() else 1)
        names, own = list(floating_state(reference)), self.names_of_weights(x)
        return _with_weights(candidate, list(map(own.get, names))), _with_weights(reference, names)

    def names_of_weights(self, x: Tensor) -> dict[str, str]:
        """The candidate's, by the reference's."""
        candidate, reference = self._models(x.shape[-1] if x.dim() else 1)
        matched, wanted = self._matching_names(candidate, reference), floating_state(reference)
        if missing := [f"{name} {tuple(value.shape)}" for name, value in wanted.items() if name not in matched]:
            raise Unjudgeable(f"the model has no parameter that can take the reference's {', '.join(missing)}")
        return matched

    def weights(self, x: Tensor) -> dict[str, Tensor]:
        reference, example = self._models(x.shape[-1] if x.dim() else 1)[1], self.signature.main.example
        self._buffers = {name for name, _ in reference.named_buffers()}
        as_given = example is not None and example.dtype == x.dtype
        return {name: weight if as_given else weight.to(x.dtype) for name, weight in floating_state(reference).items()}

    def may_change(self, name: str) -> bool:
        return name in self._buffers


def example_elements(signature: Signature) -> int:
    return sum(one.example.numel() for one in signature.arguments if isinstance(one.example, Tensor))


def example_fits(signature: Signature, device: torch.device) -> bool:
    return example_elements(signature) <= MOST_ELEMENTS[device.type]


def floating_state(model: torch.nn.Module) -> dict[str, Tensor]:
    return {name: value for name, value in model.state_dict().items() if value.is_floating_point()}


def _with_weights(model: torch.nn.Module, names: Sequence[str | None]) -> Function:
    """A weight whose name is None is not given to the model."""
    shapes = {name: value.shape for name, value in floating_state(model).items()}

    def call(*arguments: Any) -> Any:
        given, weights = arguments[: len(arguments) - len(names)], arguments[len(arguments) - len(names) :]
        state = {name: weight.view(shapes[name]) for name, weight in zip(names, weights, strict=True) if name}
        counters = {name: one.clone() for name, one in model.named_buffers() if not one.is_floating_point()}
        return torch.func.functional_call(model, state | counters, given)

    return call


def matching_names(candidate: torch.nn.Module, reference: torch.nn.Module) -> dict[str, str]:
    """For each weight of the reference, the candidate's: by its name, by its name's end, then in order.

    Equal values, which one seed gives, count before any of that.
    """
    own, wanted = floating_state(candidate), floating_state(reference)
    tests: list[Callable[[str, str], bool]] = [
        lambda a, b: a == b,
        lambda a, b: a.split(".")[-1] in b.replace(".", "_"),
        lambda a, b: True,
    ]
    matched: dict[str, str] = {}
    for must_be_equal, is_alike in itertools.product((True, False), tests):
        for name in (name for name in wanted if name not in matched):
            free = (other for other in own if other not in matched.values())
            fitting = (other for other in free if own[other].squeeze().shape == wanted[name].squeeze().shape)
            alike = (other for other in fitting if is_alike(name, other))
            if match := next((b for b in alike if not must_be_equal or inputs.are_equal(own[b], wanted[name])), None):
                matched[name] = match
    return matched


def seeded(model_class: Callable[..., Any], *arguments: Any, seed: int = 0) -> Any:
    """Equal seeds give equal weights, also to a model that derives more from them in __init__."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return model_class(*arguments)


def task_signature(
    task: Task, device: torch.device, example: Any = None, row_arguments: Sequence[str] = ()
) -> Signature:
    """As `signature_of`, also for a reference that is a module with weights, which probing must not change."""
    model = task.reference
    if not isinstance(model, torch.nn.Module) or not (weights := floating_state(model)):
        return signature_of(task, device, example, row_arguments)

    @functools.wraps(model.forward)
    def on_copies(*arguments: Any) -> Any:
        x = next(value for value in arguments if isinstance(value, Tensor))
        dtype = x.dtype if example is None else None
        state = {
            name: value.to(x.device, dtype if name in weights else None, copy=True)
            for name, value in model.state_dict().items()
        }
        return torch.func.functional_call(model, state, arguments)

    first = max(weights.values(), key=Tensor.dim)  # the first matrix, if there is one
    width = first.shape[-1] if first.numel() > 1 else None
    return signature_of(replace(task, reference=on_copies), device, example, row_arguments, width)


def problem_for(
    candidate: Function, task: Task, device: torch.device, example: Any = None, row_arguments: Sequence[str] = ()
) -> Problem:
    own_weights = floating_state(candidate) if isinstance(candidate, torch.nn.Module) else {}
    matrices = [value for value in own_weights.values() if value.dim() == 2]
    if task.model and matrices:
        out_features, in_features = matrices[0].shape
        task = Task(task.name, seeded(task.model, in_features, out_features, (out_features,)), task.operator)
    reference = task.reference
    models = None
    if isinstance(reference, torch.nn.Module) and floating_state(reference):
        if not isinstance(candidate, torch.nn.Module):
            raise TypeError("the reference is a module with weights, so the candidate must be a module too")
        models = candidate, reference
    signature = task_signature(task, device, example, row_arguments)
    if not signature.is_resizable and not example_fits(signature, device):
        raise Unjudgeable(
            f"only the example's own shapes can be tried, and its {example_elements(signature):,} elements are more "
            f"than the {MOST_ELEMENTS[device.type]:,} that fit here: give a smaller one"
        )
    problem = ModelProblem(lambda _: models, task, signature) if models else Problem(candidate, task, signature)
    problem.has_constant_weights = bool(models and any(map(inputs.is_constant, models[1].parameters())))
    problem.full_shape = task.full_shape if problem.is_of_the_course else None
    problem.signature = named_as_in(candidate, signature)
    return problem
