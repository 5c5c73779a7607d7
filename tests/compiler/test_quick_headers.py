"""The quickest lighter header for torch/extension.h binds functions as pybind11 does, and steps aside for the rest."""

import contextlib

import pytest
import torch

from actlab.common.errors import BuildError
from actlab.compiler import ninja, recipes
from actlab.compiler.classic.quick_headers import LEAN_TORCH, LEAST_TORCH, lighter_headers_for
from actlab.compiler.classic.sure_errors import Names, holds_with_any_header
from actlab.compiler.project import of_source
from actlab.compiler.source import Source
from actlab.kernelbench.inline import Builder

SOURCE = """
torch::Tensor same(const torch::Tensor& x) { return x; }
torch::Tensor of_int(int n) { return torch::full({1}, n, torch::kInt64); }
torch::Tensor of_float(float x, bool twice) { return torch::ones({1}) * x * (1 + twice); }
std::vector<torch::Tensor> of_list(std::vector<int64_t> shape) { return {torch::zeros(shape), torch::Tensor()}; }
std::tuple<at::Tensor, at::Tensor> pair(at::Tensor x, c10::optional<at::Tensor> y) { return {x, y ? *y : x}; }
void refuses(torch::Tensor x) { TORCH_CHECK(x.dim() == 1, "one dimension"); x.size(3); }
"""
X = torch.arange(3.0)
CALLS = {
    "same": [(X,), (torch.nn.Parameter(X),), (None,), (1.0,), (), (X, X)],
    "of_int": [(-3,), (True,), (2.0,), (2**31,), (2**70,), ("3",), (None,), (torch.tensor(4),), (X,)],
    "of_float": [(1.5, True), (2, 0), (2, None), (torch.tensor(0.5), 1.0), ("1", True), (1.0, "yes"), (X, True)],
    "of_list": [([2, 1],), (X.shape,), ((1.5,),), (3,), ("ab",)],
    "pair": [(X, None), (X, -X), (X, 0)],
    "refuses": [(X,), (X[None],)],
}


def chosen(text):
    project = of_source(Source.from_text("cell", f"#include <torch/extension.h>\n{text}"))
    return list(lighter_headers_for(project))


def test_operators_are_looked_for_wherever_torch_keeps_its_headers(tmp_path, monkeypatch):
    (tmp_path / "ATen/ops").mkdir(parents=True)
    (tmp_path / "ATen/ops/ones.h").touch()
    monkeypatch.setattr("torch.utils.cpp_extension.include_paths", lambda: [str(tmp_path)])  # as conda's does
    assert chosen("auto y = at::relu(torch::ones({1}));")[0] == (LEAST_TORCH, ["ATen/ops/ones.h"])


def test_the_operators_that_a_source_names_get_their_headers():
    assert chosen("torch::Tensor y = at::relu(torch::ones({1}));  // torch::sin") == [
        (LEAST_TORCH, ["ATen/ops/ones.h", "ATen/ops/relu.h"]),
        (LEAN_TORCH, []),
    ]


@pytest.mark.parametrize(
    "text",
    ["torch::tensor({1.0})", "options.requires_grad(true)", 'm.def("f", a).def("f", b)', "#include <pybind11/stl.h>"],
)
def test_what_would_compile_to_something_else_gets_the_real_headers(text):
    assert chosen(text) == [(LEAN_TORCH, [])]


@pytest.mark.slow
def test_arguments_results_and_errors_are_those_of_pybind11(without_gpu):
    def outcomes(more):
        builder = Builder(torch.device("cpu"), contextlib.nullcontext)
        built, seen = builder.load_inline("any", SOURCE + more, functions=list(CALLS)), []
        for name, arguments in ((name, arguments) for name, calls in CALLS.items() for arguments in calls):
            try:
                seen.append((name, repr(arguments), repr(getattr(built, name)(*arguments))))
            except Exception as error:
                seen.append((name, repr(arguments), type(error), str(error)[:12]))
        return seen

    quick = outcomes("#ifdef PYBIND11_VERSION_MAJOR\n#error the lighter header did not do\n#endif\n")
    real = outcomes("pybind11::object unused();\n")
    assert quick == real


@pytest.mark.slow
@pytest.mark.nvcc
@pytest.mark.parametrize("head", ["", "template <class T = float>"], ids=["asked meanwhile", "asked afterwards"])
def test_nvcc_reads_a_solutions_device_code_once(head, without_gpu, monkeypatch):
    asked, for_trial = [], recipes.for_trial
    monkeypatch.setattr(recipes, "for_trial", lambda project, **how: asked.append(project) or for_trial(project, **how))
    source = f"{head} __global__ void once(float* x) {{ x[0] = 2; }}\n"
    source += "void run(torch::Tensor x) { once<<<1, 1>>>(x.data_ptr<float>()); }"
    builder = Builder(torch.device("cpu"), contextlib.nullcontext)
    builder.load_inline("any", "void run(torch::Tensor x);", source, functions="run")
    (project,) = asked
    assert "torch" not in project.sources[0].code
    with pytest.raises(BuildError, match="calling a __host__ function"):
        mistaken = "float two() { return 2; }\n" + source.replace("= 2;", "= two();")
        builder.load_inline("any", "void run(torch::Tensor x);", mistaken, functions="run")
    assert len(asked) == 2 and "torch" not in asked[-1].sources[0].code


@pytest.mark.parametrize(
    ("line", "message", "is_sure"),
    [
        ("y[i] = x[idx];", "'idx' was not declared in this scope", True),
        ("LAUNCH_CHECK();", "'LAUNCH_CHECK' was not declared in this scope", True),
        ("auto y = torch::empty({1});", "expected ',' or ';' before 'auto'", True),
        ("x.sized(0);", "'class at::Tensor' has no member named 'sized'", True),
        ("auto y = relu(x);", "'relu' was not declared in this scope", False),
        ("std::map<int, int> seen;", "'map' is not a member of 'std'", False),
        ("torch::nn::Linear layer;", "'torch::nn' has not been declared", False),
        ("x.index({0});", "no matching function for call to 'at::Tensor::index(<list>)'", False),
        ("p->index({0});", "conversion from '<list>' to 'const c10::List<at::Tensor>' is ambiguous", False),
        ("int n = x.size();", "no matching function for call to 'at::Tensor::size()'", True),
        ("auto y = torch::relu(x, 1);", "too many arguments to function 'at::Tensor at::relu(const Tensor&)'", True),
        ("int n = std::max(x.numel(), 1);", "no matching function for call to 'max(int64_t, int)'", True),
        ("auto y = relu(x);", "cannot convert 'at::Tensor' to 'float'", False),
        ("std::cout << x;", "no match for 'operator<<' (operand types are 'std::ostream' and 'at::Tensor')", False),
        ("auto s = at::nn::current();", "'at::nn' has not been declared", True),
        ("Tensor f(torch::Tensor x);", "'Tensor' does not name a type", True),
        ("namespace at { Tensor y; }", "'Tensor' does not name a type", False),
        ("map seen;", "'map' does not name a type", False),
        ("int n = ONE;", "'ONE' was not declared in this scope", False),
        ("auto x = torch::relu(x);", "conflicting declaration 'auto x'", True),
        ("m.doc() = 0;", "'struct emulator::binding::Module' has no member named 'doc'", False),
        ("y[i] = relu(x[i] 0.f);", "expected ')' before numeric constant", True),
        ("struct A : nn::map<A> {};", "expected template-name before '<' token", False),
        ("__global__ void k(float* y) { *y = relu(); }", "too few arguments to function 'float relu(float)'", True),
        ("void f(Rows x) { relu(x, x); }", "too many arguments to function 'float relu(float)'", False),
        ("DISPATCH([&] { f(idx); });", "'idx' was not declared in this scope", False),
    ],
)
def test_which_errors_a_larger_header_cannot_cure(line, message, is_sure):
    project = of_source(Source.from_text("cell", line))
    error = BuildError("", f"cell:1:1: error: {message}", line=line)
    real = Names.of("#define DISPATCH\nnamespace nn { class Tensor; }; map relu(int idx); extern { enum { ONE }; }")
    assert holds_with_any_header(project, error, Names.of(""), real) == is_sure


@pytest.mark.slow
def test_a_declaration_that_differs_from_its_definition_is_named_as_it_was_written(without_nvcc):
    with pytest.raises(BuildError, match=r"undefined symbol: run\(at::Tensor, int\)"):
        builder = Builder(torch.device("cpu"), contextlib.nullcontext)
        builder.load_inline("any", "void run(torch::Tensor, int);", "void run(torch::Tensor) {}", functions="run")


@pytest.mark.slow
@pytest.mark.nvcc
def test_a_launch_of_a_function_without_global_is_refused_as_by_nvcc(without_gpu):
    source = "void k(float* x) { x[threadIdx.x] = 2; }\nvoid run(torch::Tensor x) { k<<<1, 1>>>(x.data_ptr<float>()); }"
    with pytest.raises(BuildError, match="a host function call cannot be configured"):
        Builder(torch.device("cpu"), contextlib.nullcontext).load_inline("any", "", source)


@pytest.mark.slow
@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("definition", "argument", "result"),
    [
        ("int64_t f(at::IntArrayRef sizes) { return sizes[1]; }", [2, 3], 3),
        ("std::string f(std::string text) { return text; }", "a", "a"),
        ("float f(torch::Tensor x) { return relu(x.index({1})).item<float>(); }", X, 1),
    ],
)
def test_what_only_a_larger_header_has_is_no_mistake(definition, argument, result, without_gpu):
    built = Builder(torch.device("cpu"), contextlib.nullcontext).load_inline("any", definition, functions="f")
    assert built.f(argument) == result


def test_a_bare_name_on_an_earlier_line_of_the_statement_may_have_more_overloads():
    project = of_source(Source.from_text("cell", "int n; auto y = relu(\n  x.abs());"))
    error = BuildError("", "cell:2:1: error: cannot convert 'at::Tensor' to 'float'", line="x.abs());")
    assert not holds_with_any_header(project, error, Names.of(""), Names.of("Tensor relu(Tensor);"))


@pytest.mark.slow
@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("mistaken", "message"),
    [
        ("x[0] = oops;", "'oops' was not declared"),
        ("x[0] = 2  // no semicolon\n\n x[1] = 2;", "expected ';'"),
        ("{ x[0] = 2;", "function-definition is not allowed"),
        ("x.data_ptr<scalar_t>()", "'scalar_t' was not declared"),
        ("x.data_ptr<float>() + oops", "'oops' was not declared"),
        ("x.data_ptr<float>() + x.size()", "no matching function"),
        ("torch::softmax(x).data_ptr<float>()", "too few arguments"),
        ("x", "cannot convert"),
    ],
)
def test_a_mistake_is_reported_without_the_real_headers(mistaken, message, without_gpu, monkeypatch):
    commands, run = [], ninja.run
    monkeypatch.setattr(ninja, "run", lambda *given: commands.append((given[2], repr(given[3]))) or run(*given))
    source = (
        "__global__ void k(float* x) { x[0] = 2; }\nvoid run(torch::Tensor x) { k<<<1, 1>>>(x.data_ptr<float>()); }"
    )
    source = source.replace("x[0] = 2;" if mistaken.endswith(";") else "x.data_ptr<float>()", mistaken)
    with pytest.raises(BuildError, match=message) as caught:
        Builder(torch.device("cpu"), contextlib.nullcontext).load_inline("any", "", source)
    compiled = [steps for files, steps in commands if "<torch/" in repr(files) and "'-E'" not in steps]
    assert type(caught.value) is BuildError and compiled and all(str(LEAST_TORCH) in steps for steps in compiled)
