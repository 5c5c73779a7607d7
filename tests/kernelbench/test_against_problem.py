"""Which sizes, values, weights and dtypes a solution meets. Plain PyTorch stands for its kernel, in this process."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from actlab.checking.check import Check
from actlab.checking.report import FRAGILE, WRONG, Report
from actlab.checking.runner import Runner
from actlab.kernelbench import speed
from actlab.kernelbench.against_problem import AgainstProblem
from actlab.kernelbench.events import Job, Settings
from actlab.kernelbench.problem_file import Sized
from actlab.kernelbench.solution_file import problem_for_task, run_file
from actlab.tasks import TASKS

CPU = torch.device("cpu")
PROBLEM = """import torch
from torch import nn
class Model(nn.Module):
    def __init__(self, *settings):
        super().__init__()
        self.layer = {layer}
    def forward(self, x, y=None):
        return {result}
{sizes}
def get_inputs():
    return [{inputs}]
def get_init_inputs():
    return []
"""
LARGE = "rows = 30000\ncolumns = 30000"


def of_function(function):
    return type("ModelNew", (nn.Module,), {"forward": lambda self, *arguments: function(*arguments)})


def runner_for(problem):
    return Runner(problem, CPU)


@pytest.fixture
def against(tmp_path):
    def make(solution, result, inputs, sizes="", layer="None", precision=torch.float32, resized=None):
        path = tmp_path / "problem.py"
        path.write_text(PROBLEM.format(result=result, inputs=inputs, sizes=sizes, layer=layer))
        (tmp_path / "solution.py").touch()
        job = Job(
            tmp_path / "solution.py",
            None,
            path,
            [],
            Check(Report("", "")),
            Settings(precision=precision),
            resized=resized,
        )
        made = AgainstProblem(path, CPU, job, runner_for)
        made.model_class = solution if isinstance(solution, type) else of_function(solution)
        return made

    return make


def findings(against):
    check = Check(Report("", "", list(against.choose_arguments(runner_for(against.problem())))))
    check.run("values", runner_for(against.problem()))
    assert not check.report.unjudged
    return check.report.findings


def passes(against):
    with torch.no_grad():
        return against.passes_own_test(runner_for(against.problem()))


@pytest.mark.parametrize(
    ("result", "inputs", "relies_on_it"),
    [
        ("x @ y", "torch.rand(9, 9).tril(), torch.rand(9, 9).tril()", lambda x, y: (x @ y).tril()),
        ("x.sum(0)", "(a := torch.rand(9, 9)) + a.T", lambda x: x.sum(1)),
        ("x / x.norm(dim=1, keepdim=True)", "nn.functional.normalize(torch.rand(9, 5))", lambda x: x + 0),
        ("x.amax(1)", "torch.rand(9, 5).sort().values", lambda x: x[:, -1] + 0),
        ("x.abs()", "torch.rand(9, 5).softmax(1)", lambda x: x + 0),
    ],
    ids=["triangular", "symmetric", "normalised", "sorted", "probabilities"],
)
def test_a_solution_may_rely_on_the_structure_of_its_inputs(against, result, inputs, relies_on_it):
    assert findings(against(relies_on_it, result, inputs)) == []


def test_inputs_with_a_structure_still_get_both_signs(against):
    (finding,) = findings(against(lambda x: x.relu().sum(1), "x.sum(1)", "torch.rand(9, 9).tril()"))
    assert finding.level == WRONG and "4 * r - 2" in finding.input
    assert against(torch.relu, "x.relu()", "3 * torch.rand(9, 9) + 1").is_elementwise


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.beta, self.gamma = nn.Parameter(torch.zeros(5)), nn.Parameter(torch.ones(5))

    def forward(self, x):
        return nn.functional.layer_norm(x, (5,)) * self.gamma + self.beta


class NormWithoutItsScale(Norm):
    def forward(self, x):
        return nn.functional.layer_norm(x, (5,)) + self.beta


class FoldedNorm(Norm):
    def __init__(self):
        super().__init__()
        self.halved = self.gamma.detach() / 2

    def forward(self, x):
        return nn.functional.layer_norm(x, (5,)) * 2 * self.halved + self.beta


@pytest.mark.parametrize(("model", "kinds"), [(Norm, []), (NormWithoutItsScale, ["values"]), (FoldedNorm, [])])
def test_a_fresh_norm_layer_gets_other_weights(against, model, kinds):
    made = against(model, "self.layer(x)", "torch.rand(9, 5)", layer="nn.LayerNorm(5)")
    assert [one.kind for one in findings(made)] == kinds and passes(made)
    assert bool(made.problem().weights_not_varied) == (model is FoldedNorm)


@pytest.mark.parametrize(
    ("stored", "is_right", "passes_its_test"),
    [("same", 1, 1), ("transposed", 1, 1), ("drawn anew", 1, 0), ("flat", 1, 1), ("missing", 0, 0)],
)
def test_weights_may_be_kept_in_another_form(against, stored, is_right, passes_its_test):
    class Linear(nn.Module):
        def __init__(self):
            super().__init__()
            weight = nn.Linear(5, 5, bias=False).weight.detach()
            forms = {"same": weight, "transposed": weight.T, "drawn anew": torch.randn(5, 5), "flat": weight.flatten()}
            self.w = nn.Parameter(forms[stored].contiguous()) if stored in forms else torch.eye(5)

        def forward(self, x):
            return x @ (self.w if stored == "transposed" else self.w.view(5, 5).T)

    made = against(Linear, "self.layer(x)", "torch.rand(9, 5)", layer="nn.Linear(5, 5, bias=False)")
    assert (findings(made) == [], passes(made)) == (is_right, passes_its_test)


def needing(dtype, function):
    def checked(x, y):
        assert y.dtype == dtype
        return function(x, y)

    return checked


@pytest.mark.parametrize(("dtype", "levels"), [(torch.float32, []), (torch.bool, [FRAGILE])])
def test_a_mask_is_cast_as_in_kernelbench_unless_the_solution_takes_it_as_it_is(against, dtype, levels):
    solution = needing(dtype, lambda x, y: (x * y).cumsum(1))
    made = against(solution, "(x * y).cumsum(1)", "torch.rand(9, 5), torch.rand(9, 5) > 0.5")
    assert [one.level for one in findings(made)] == levels and passes(made) == (not levels)


def test_labels_stay_integers_where_the_reference_needs_that(against):
    solution = needing(torch.int64, nn.functional.cross_entropy)
    made = against(solution, "nn.functional.cross_entropy(x, y)", "torch.rand(9, 5), torch.randint(5, (9,))")
    assert findings(made) == [] and passes(made) is False


@pytest.mark.parametrize("result", ["x.softmax(1) * y", "x.sigmoid() * y"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_another_precision(against, result, dtype):
    def made(error):
        solution = needing(dtype, lambda x, y: (eval(result, {"x": x.float(), "y": y}) + error).to(dtype))
        return against(solution, result, "torch.rand(9, 5), torch.rand(9, 5)", precision=dtype)

    assert findings(made(0)) == [] and passes(made(0))
    assert findings(made(0.1)) and not passes(made(0.1))


def test_all_five_trials_must_pass(against):
    def wrong_at(call):
        calls = iter(range(1, 99))
        return passes(against(lambda x: x.sum(1) + (next(calls) == call), "x.sum(1)", "torch.rand(9, 5)"))

    assert (wrong_at(5), wrong_at(6)) == (False, True)


def row_sums(against, solution, sizes=LARGE, **more):
    return against(solution, "x.sum(1)", "torch.rand(rows, columns)", sizes, **more)


@pytest.mark.parametrize(
    ("solution", "shape"),
    [
        (lambda x: x[:, :1024].sum(1), "3 x 30000"),
        (lambda x: x.sum(1) * (torch.arange(len(x)) < 1024), "30000 x 3"),
    ],
)
def test_each_length_gets_its_full_value(against, solution, shape):
    made = row_sums(against, solution)
    assert findings(made) == [] and passes(made)
    (finding,) = made.each_full_length()
    assert (finding.level, finding.kind) == (WRONG, "size") and f"On inputs of {shape}:" in finding.message
    assert not passes(made)


@pytest.mark.parametrize(
    "solution",
    [lambda x: x.sum(1) * (x.shape[0] == x.shape[1]), lambda x: x.sum(1) * (min(x.shape) >= 16)],
    ids=["a square", "a whole tile"],
)
def test_what_the_full_size_has_may_be_relied_on(against, solution):
    assert [one for one in row_sums(against, solution).each_full_length() if not isinstance(one, str)] == []


def test_a_size_from_the_problems_namespace_follows_each_length(against, tmp_path):
    made = row_sums(against, torch.sum)
    (tmp_path / "solution.py").write_text(
        "width = columns\nclass ModelNew(nn.Module):\n    forward = lambda self, x: x.mean(1) * width"
    )
    made.model_class = run_file(tmp_path / "solution.py", made.prepare).ModelNew
    assert findings(made) == [] and list(made.each_full_length()) == []


def test_the_posed_shape_is_timed_on_inputs_that_keep_their_structure(against, monkeypatch):
    timed = []
    monkeypatch.setattr(speed, "Sweep", lambda _: SimpleNamespace(measure_size=lambda one, _: timed.append(one)))
    for result, inputs in [("x.relu()", "torch.rand(7, 9)"), ("x.sum(0)", "torch.rand(9, 9).tril()")]:
        speed.time_solution(runner_for(against(torch.relu, result, inputs).as_posed()))
    before = timed[1].x.clone()
    timed[1].renew()
    assert [one.shape for one in timed] == [(7, 9), (9, 9)]
    assert torch.equal(timed[1].x, timed[1].x.tril()) and not torch.equal(timed[1].x, before)


@pytest.mark.parametrize("name", ["relu", "softmax", "rms_norm", "cross_entropy", "swiglu_float8"])
def test_a_tasks_solution_is_timed_at_a_size_that_fills_a_card(name, monkeypatch):
    task, timed = TASKS[name], []
    monkeypatch.setattr(speed, "Sweep", lambda _: SimpleNamespace(measure_size=lambda one, _: timed.append(one)))
    monkeypatch.setattr(speed, "Forward", type("Shape", (speed.Forward,), {"__new__": lambda _, *given: given[1]}))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (80 << 30, 80 << 30))
    problem = problem_for_task(torch.nn.Identity, task, torch.device("cpu"))
    speed.time_solution(runner_for(problem))
    assert timed == [(32768, 8192)] and problem.full_shape == task.full_shape


def test_rounding_is_no_failure_where_short_lengths_make_the_result_constant(against):
    def solution(x):
        return x - x.mean(1, keepdim=True) + 1e-6 * (len(x) > 9999)

    made = against(
        solution, "x - x.mean(1, True)", "torch.rand(rows, max(columns - 3, 1))", "rows = 30000\ncolumns = 512"
    )
    assert list(made.each_full_length()) == []


def test_a_length_that_cannot_be_run_is_named(against):
    made = against(torch.matmul, "x @ y", "torch.rand(n, n), torch.rand(n, n)", "n = 4096")
    assert list(made.each_full_length()) == ["the problem's length of 4096"]


@pytest.mark.parametrize("rows", [30000, 7000])
def test_a_solution_for_one_length_is_judged_at_that_length(against, rows):
    def solution(x):
        return x.mean(1) * 7000

    sizes = f"rows = {rows}\ncolumns = 7000"
    made = row_sums(against, solution, sizes)
    needed = made.blame_on_shrinking(findings(made))
    assert isinstance(needed, Sized) and str(needed).endswith(" x 7000")
    assert findings(row_sums(against, solution, sizes, resized=(needed.sizes, needed.held))) == []


def test_a_solution_for_whole_tiles_is_judged_at_those(against):
    def solution(x, y):
        return x @ y * all(length % 64 == 0 for length in (*x.shape, *y.shape))

    made = against(solution, "x @ y", "torch.rand(m, k), torch.rand(k, n)", "m, k, n = 2048, 8192, 4096")
    assert str(made.blame_on_shrinking(findings(made))) == "128 x 384, 384 x 256"


@pytest.mark.parametrize(
    "solution",
    [lambda x: x.mean(1) * 30000 + 1e3, lambda x: x.sum(1) * (torch.arange(len(x)) < 8)],
    ids=["it names a full length", "it is right where another length is short"],
)
def test_nothing_else_excuses_wrong_values(against, solution):
    made = row_sums(against, solution, "rows = 3000\ncolumns = 30000")
    assert (found := findings(made)) and made.blame_on_shrinking(found) is None
