"""Silently wrong is wrong, a refusal is fragile, and a verdict says what never varied."""

import pytest
import torch
import torch.nn.functional as F

import actlab
from actlab.checking.check import check_on
from actlab.common.errors import BuildError, UnsupportedError
from actlab.compiler import loader, toolchain
from actlab.notebook import exercise
from actlab.notebook.magic import build_cell
from actlab.tasks import resolve

pytestmark = pytest.mark.usefixtures("without_nvcc")
torch.manual_seed(0)
A, B, INTEGERS = torch.randn(32, 32), torch.randn(32, 32), torch.randint(16, (200,))


def report_on(candidate, reference, *probes, **options):
    return check_on(torch.device("cpu"), candidate, resolve(reference), ["values", *probes], **options)


def kinds(report):
    return [(one.level, one.kind) for one in report.findings]


def with_gradient(function, gradient):
    class Own(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return function(x)

        @staticmethod
        def backward(ctx, grad_y):
            return gradient(grad_y, *ctx.saved_tensors)

    return Own.apply


def refusing(accepts, function=torch.relu):
    def candidate(x):
        assert accepts(x), "not this one"
        return function(x)

    return candidate


def evenly_spaced(x):
    """As a kernel reads it that takes one stride for all rows."""
    if (
        x.dim() < 3
        or x.stride(-1) != 1
        or x.stride(-2) * x.numel() // x.shape[-1] > x.untyped_storage().size() // 4 - x.storage_offset()
    ):
        return x
    return x.as_strided((x.numel() // x.shape[-1], x.shape[-1]), x.stride()[-2:]).reshape(x.shape)


@pytest.mark.parametrize(
    ("candidate", "reference", "probe", "level", "kind", "cause"),
    [
        (lambda x: 1.009 * x.relu(), "relu", "values", "wrong", "values", "times 1.009."),
        (lambda x: 1.0003 * x.relu(), "relu", "values", "wrong", "values", "times 1.0003."),
        (lambda x: x.relu() * x.is_contiguous(), "relu", "views", "wrong", "view", "a contiguous copy"),
        (lambda x: evenly_spaced(x).relu(), "relu", "views", "wrong", "view", "a contiguous copy"),
        (refusing(torch.Tensor.is_contiguous), "relu", "views", "fragile", "view", ""),
        (
            refusing(lambda x: x.dim() < 3 and x.stride(-1) == 1, lambda x: x.relu() * x.is_contiguous()),
            "relu",
            "views",
            "wrong",
            "view",
            "copy",
        ),
        (lambda x: x.relu() * (x.storage_offset() % 4 == 0), "relu", "offset", "wrong", "offset-view", "aligned"),
        (
            refusing(lambda x: x.element_size() > 2, lambda x: x.relu() * (x.element_size() == 4)),
            "relu",
            "dtypes",
            "wrong",
            "dtype",
            "float32",
        ),
        (lambda x: x.float().relu(), "relu", "dtypes", "fragile", "dtype", "Its values are right."),
        (refusing(lambda x: x.numel() % 4 == 0), "relu", "sizes", "fragile", "refused-size", ""),
        (lambda x: x.relu() * (x.dim() > 0), "relu", "empty", "wrong", "scalar", "in one dimension"),
        (
            with_gradient(torch.sin, lambda g, x: g * x.cos() * (0 not in g.stride())),
            torch.sin,
            "gradient",
            "wrong",
            "gradient-view",
            "y.sum().backward()",
        ),
        (
            with_gradient(torch.sin, lambda g, x: g * x.cos() * (x != 0)),
            torch.sin,
            "gradient",
            "wrong",
            "gradient",
            "smooth at 0",
        ),
        (
            with_gradient(torch.sin, lambda g, x: g * x.cos() * (x != -1)),
            torch.sin,
            "gradient",
            "wrong",
            "gradient",
            "smooth at -1",
        ),
        (
            with_gradient(torch.sin, lambda g, x: g * x.cos() * (x.element_size() > 2)),
            torch.sin,
            "gradient-dtypes",
            "wrong",
            "dtype",
            "float32",
        ),
        (with_gradient(torch.relu, lambda g, x: g * (x >= 0)), "relu", "kinks", "fragile", "kink", "exactly at 0"),
        (lambda x: torch.empty_like(x).add_(x.relu()), "relu", "values", "wrong", "unwritten", "start as zeros"),
    ],
)
def test_the_level_and_the_cause(candidate, reference, probe, level, kind, cause):
    report = report_on(candidate, reference, probe)
    assert kinds(report) == [(level, kind)] and report.ok == (level == "fragile"), report
    assert cause in report.findings[0].cause and bool(cause) == bool(report.findings[0].cause), report
    assert "never written" not in str(report)


@pytest.mark.parametrize("change", [torch.abs, lambda grad_y: grad_y.clamp(-5, 5)])
def test_incoming_gradients_have_both_signs_and_any_size(change):
    candidate = with_gradient(torch.sin, lambda g, x: change(g) * x.cos())
    assert kinds(report_on(candidate, torch.sin, "gradient")) == [("wrong", "gradient")]


def test_what_the_reference_changes_in_place_is_compared_too():
    def reference(x, residual):
        return residual.add_(x).tanh()

    assert not report_on(reference, reference).findings
    assert kinds(report_on(lambda x, r: ((x + r).tanh(), r.zero_())[0], reference)) == [("wrong", "input-changed")]
    untouched = report_on(lambda x, r: (x + r).tanh(), reference)
    assert untouched.ok and "the change to r in place" in str(untouched)


def test_a_tie_that_is_excused_is_named():
    report = report_on(lambda a, b: (a >= b).to(a), lambda a, b: (a > b).to(a))
    assert report.ok and "ties between equal inputs" in str(report)


@pytest.mark.parametrize(
    ("candidate", "reference"),
    [(torch.relu, lambda x: x.clamp(0, 50)), (torch.clone, lambda x: x * (x.abs() < 1))],
    ids=["a missing clamp is no rounding", "whole inputs give whole results"],
)
def test_a_pattern_that_is_there_by_chance_is_no_cause(candidate, reference):
    (finding,) = report_on(candidate, reference, "extreme").findings
    assert "rounding" not in finding.cause and "whole number" not in finding.cause


def test_a_kink_is_not_taken_for_a_smooth_point():
    assert not report_on(with_gradient(torch.relu, lambda g, x: g * (x >= 0)), "relu", "gradient").findings


def test_a_tolerance_allows_a_deliberate_approximation():
    def approximate(x):
        return F.gelu(x, approximate="tanh")

    probes = "approximation", "gradient"
    assert not report_on(approximate, F.gelu, *probes).ok
    assert not report_on(approximate, F.gelu, *probes, tolerance=1e-2).findings
    assert not report_on(lambda x: 1.05 * F.gelu(x), F.gelu, tolerance=1e-2).ok


@pytest.mark.parametrize("tolerance", [0, -1e-3, 1, float("nan"), "1e-2", None, True])
@pytest.mark.parametrize("judge", [actlab.check, exercise])
def test_a_bad_tolerance_is_refused(judge, tolerance):
    with pytest.raises(ValueError, match="expected tolerance to be a relative error"):
        judge(torch.relu, "relu", tolerance=tolerance)


def test_a_benchmark_keeps_what_is_within_a_hundredth_and_says_how_far_off_it_is():
    contenders = {"exact": torch.relu, "near": lambda x: 1.009 * x.relu(), "far": lambda x: 1.05 * x.relu()}
    results = actlab.benchmark(contenders, "relu", sizes=[1 << 20])
    assert {one.contender for one in results.estimates} == {"exact", "near"}
    assert [note[:22] for note in results.notes if "tolerance=" in note] == ["near is off by 0.9% ov"]


def test_an_exercise_is_true_only_if_it_is_solved_and_says_what_never_varied():
    kernel = build_cell("""__global__ void k(const float* x, float* y, float sixth) {
  y[blockIdx.x] = x[blockIdx.x] * fminf(fmaxf(x[blockIdx.x] + 3, 0), 6) * sixth;
}""")["k"]

    def verdict(sixth, **options):
        def hardswish(x):
            kernel[x.numel(), 1](x, y := torch.empty_like(x), sixth)
            return y

        return exercise(hardswish, F.hardswish, **options)

    assert not verdict(0.166)
    solved = verdict(0.166, tolerance=1e-2)
    assert solved and "Never varied: the dtype (float32); the layout (contiguous)." in solved.text


@pytest.mark.parametrize(
    ("candidate", "reference", "example", "changed"),
    [
        (
            lambda a, b: a[:, : a.shape[1] // 16 * 16] @ b[: b.shape[0] // 16 * 16],
            torch.mm,
            (A, B),
            "a.shape[1] and b.shape[0]",
        ),
        (lambda a, b: a @ b * (torch.arange(b.shape[1]) < 32), torch.mm, (A, B), "b.shape[1]"),
        (lambda x: x[:256].bincount(minlength=16), lambda x: x.bincount(minlength=16), INTEGERS, "x.shape[0]"),
        (
            lambda x, w: F.conv1d(x[:, :3], w[:, :3]),
            F.conv1d,
            (A[:6].view(2, 3, 32), B[:3, :4].reshape(2, 3, 2)),
            "x.shape[1] and w.shape[1]",
        ),
    ],
)
def test_each_length_that_may_change_does(candidate, reference, example, changed):
    report = report_on(candidate, reference, "lengths", example=example)
    assert kinds(report) == [("wrong", "size")] and f"Only {changed} changed." in report.findings[0].cause, report


def test_a_length_that_the_reference_or_a_number_fixes_is_said_never_to_vary():
    def product(a, b, k):
        return a.view(32, -1) @ b

    report = report_on(
        lambda a, b, k: a[:, :k] @ b[:k], product, "lengths", example=(A[:, :8].clone(), B[:8, :5].clone(), 8)
    )
    assert not report.findings
    assert report.never_varied[:3] == ["a.shape (32 x 8)", "b.shape[0] (8)", "k (8)"]
    assert "Never varied: a.shape (32 x 8)" in repr(report) and "Never varied" in report._repr_html_()


def test_a_candidate_that_takes_one_width_alone_is_judged_at_that_width():
    def softmax(x):
        return x.softmax(-1)

    report = report_on(refusing(lambda x: x.shape[-1] == 32, softmax), softmax, "sizes", example=A)
    assert kinds(report) == [("fragile", "refused-size")] and "x.shape[-1] (32)" in report.never_varied
    assert not report_on(refusing(lambda x: x.shape[-1] == 32), softmax, example=A).ok
    narrow_zeros = refusing(lambda x: x.shape[-1] <= 32, lambda x: softmax(x) * (x.shape[-1] == 32))
    assert not report_on(narrow_zeros, softmax, example=A).ok
    assert not report_on(refusing(lambda x: False), softmax, example=A).ok


@pytest.mark.parametrize(
    ("function", "example"),
    [
        (lambda x: 2 * x, INTEGERS),
        (lambda a, b: a & b, (A > 0, B > 0)),
        pytest.param(lambda x: x.to(torch.float8_e4m3fn), None, marks=pytest.mark.slow),
        pytest.param(lambda x: x.float() * 2, A.to(torch.float8_e5m2), marks=pytest.mark.slow),
    ],
)
def test_a_function_of_any_dtype_agrees_with_itself(function, example):
    report = actlab.check(function, function, example=example)
    assert report.ok and not report.findings, report


def test_a_float8_is_its_neighbour_only_from_near_the_middle():
    def rounded(x):
        return x.to(torch.float8_e4m3fn)

    assert report_on(lambda x: rounded(x * 1.00001), rounded).ok
    assert not report_on(lambda x: rounded(x * 1.02), rounded).ok


def test_an_emulator_that_cannot_be_built_is_not_the_authors_fault(monkeypatch):
    def fails(*_):
        raise BuildError("runtime.cpp does not build")

    monkeypatch.setattr(loader.cache, "find", fails)
    with pytest.raises(UnsupportedError, match="the emulator cannot be built on this machine"):
        loader.emulator_runtime.__wrapped__()


def test_a_compiler_newer_than_pythons_cpp_library_is_not_the_authors_fault(monkeypatch, without_nvcc):
    def refuses(path, *_):
        raise OSError(f"/conda/lib/libstdc++.so.6: version `GLIBCXX_3.4.32' not found (required by {path})")

    cause = r"does not load on this machine: .* /conda/lib/libstdc\+\+.so.6, which lacks the GLIBCXX_3.4.32"
    loader.emulator_runtime()
    monkeypatch.setattr(loader.ctypes, "CDLL", refuses)
    with pytest.raises(UnsupportedError, match=cause):
        loader.emulator_runtime.__wrapped__()
    with pytest.raises(UnsupportedError, match=cause):
        build_cell("__global__ void never_loaded() {}")


def test_arguments_have_the_names_that_the_candidate_gave_them():
    report = report_on(lambda grad_y, y: grad_y + y, lambda a, b: a * b)
    assert report.findings[0].message.startswith("For grad_y = -1, y = 2.7891, result[0] is")


@pytest.mark.parametrize("error", [MemoryError(), ModuleNotFoundError("no", name="triton")])
def test_the_machines_fault_gives_no_verdict(error):
    def candidate(x):
        raise error

    report = actlab.check(candidate, "relu")
    assert report.unjudged and not report.findings


@pytest.mark.parametrize(("parameter", "is_named"), [("float2 v", True), ("const float2& v", False)])
def test_a_read_that_the_emulator_cannot_see_is_named(parameter, is_named):
    kernel = build_cell(f"""__noinline__ __device__ float first({parameter}, int) {{ return v.x; }}
__global__ void k(const float* x, float* y) {{ y[blockIdx.x] = first(make_float2(x[blockIdx.x], 0), 0); }}""")["k"]

    def copy(x):
        kernel[x.numel(), 1](x, y := torch.empty_like(x))
        return y

    report = report_on(copy, torch.clone, "limits")
    assert report.ok and any("__noinline__" in one for one in report.not_tried) == (
        is_named and not toolchain.host_compiler().is_clang
    )
