"""An operator from a cell or a file, with the rest of PyTorch."""

import copy
import io
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

import actlab
from actlab.notebook.magic import build_cell
from fork_server import forked_python
from support import environment

SOURCE = """
#define EACH(i, n) const int64_t i = thread_index(); if (i < n)
#define LAUNCH(kernel, y) if (y.numel()) kernel<<<blocks_for(y.numel(), 64), 64, 0, current_stream(y)>>>
#define F32 elements<float>

Tensor matrix(const Tensor& like, int64_t rows, int64_t columns) {
  const int64_t sizes[] = {rows, columns}, strides[] = {columns, 1};
  return allocate(like, ScalarType::Float, 2, sizes, strides);
}
Tensor row_major(const Tensor& x) {
  Tensor copy = matrix(x, x.size(0), x.size(1));
  aoti_torch_copy_(copy.get(), x.get(), 0);
  return copy;
}

struct Bend { float by; template <class R> __device__ R operator()(R x) const { return x * tanh(by * x); } };
struct BendGradient {
  float by;
  template <class R> __device__ R operator()(R g, R x) const {
    const R t = tanh(by * x);
    return g * (t + by * x * (1 - t * t));
  }
};
Tensor bend(Tensor x, double by) { return elementwise(Bend{float(by)}, x); }
Tensor bend_backward(Tensor g, Tensor x, double by) { return elementwise_backward(BendGradient{float(by)}, g, x); }
ACTLAB_OPERATOR(bend, "(Tensor x, float by=2.0) -> Tensor")
ACTLAB_OPERATOR(bend_backward, "(Tensor grad_y, Tensor x, float by=2.0) -> Tensor")

Tensor forward_only(Tensor x) { return bend(x, 1.0); }
Tensor same(Tensor x) { return x; }
Tensor straightened(Tensor x) { return row_major(x); }
ACTLAB_OPERATOR(forward_only, "(Tensor x) -> Tensor")
ACTLAB_OPERATOR(same, "(Tensor x) -> Tensor")
ACTLAB_OPERATOR(straightened, "(Tensor x) -> Tensor")

__global__ void halves_kernel(const float* x, float* y, int64_t n, int64_t d) {
  EACH(i, n) y[i] = x[i / d * 2 * d + i % d] * x[i / d * 2 * d + i % d + d];
}
__global__ void halves_gradient_kernel(const float* g, const float* x, float* out, int64_t n, int64_t d) {
  EACH(i, n) out[i] = g[i / (2 * d) * d + i % d] * x[i % (2 * d) < d ? i + d : i - d];
}
Tensor halves(Tensor input) {
  Tensor x = row_major(input), y = matrix(x, x.size(0), x.size(1) / 2);
  LAUNCH(halves_kernel, y)(F32(x), F32(y), y.numel(), y.size(1));
  return y;
}
Tensor halves_backward(Tensor g, Tensor input) {
  Tensor x = row_major(input), out = output_like(x);
  LAUNCH(halves_gradient_kernel, out)(F32(g), F32(x), F32(out), out.numel(), g.size(1));
  return out;
}
ACTLAB_OPERATOR(halves, "(Tensor x) -> Tensor")
ACTLAB_OPERATOR(halves_backward, "(Tensor grad_y, Tensor x) -> Tensor")

// (a * b, a + b) where keep is not 0. The integers get no gradient.
__global__ void both_kernel(const float* a, const int64_t* keep, const float* b, float* p, float* s, int64_t n) {
  EACH(i, n) p[i] = keep[i] ? a[i] * b[i] : 0, s[i] = keep[i] ? a[i] + b[i] : 0;
}
__global__ void both_gradient_kernel(const float* gp, const float* gs, const int64_t* keep, const float* other,
                                     float* out, int64_t n) {
  EACH(i, n) out[i] = keep[i] ? gp[i] * other[i] + gs[i] : 0;
}
std::tuple<Tensor, Tensor> both(Tensor a, Tensor keep, Tensor b) {
  Tensor p = output_like(a), s = output_like(a);
  LAUNCH(both_kernel, p)(F32(a), elements<int64_t>(keep), F32(b), F32(p), F32(s), a.numel());
  return {p, s};
}
std::tuple<Tensor, Tensor> both_backward(Tensor gp, Tensor gs, Tensor a, Tensor keep, Tensor b) {
  Tensor da = output_like(a), db = output_like(a);
  LAUNCH(both_gradient_kernel, da)(F32(gp), F32(gs), elements<int64_t>(keep), F32(b), F32(da), a.numel());
  LAUNCH(both_gradient_kernel, db)(F32(gp), F32(gs), elements<int64_t>(keep), F32(a), F32(db), a.numel());
  return {da, db};
}
ACTLAB_OPERATOR(both, "(Tensor a, Tensor keep, Tensor b) -> (Tensor, Tensor)")
ACTLAB_OPERATOR(both_backward, "(Tensor gp, Tensor gs, Tensor a, Tensor keep, Tensor b) -> (Tensor, Tensor)")

// An operator remembers what it has returned, so each test has one of its own.
#define LIKE_HALVES(name) Tensor name(Tensor x) { return halves(x); } ACTLAB_OPERATOR(name, "(Tensor x) -> Tensor")
LIKE_HALVES(undeclared_cpu) LIKE_HALVES(undeclared_cuda) LIKE_HALVES(late_cpu) LIKE_HALVES(late_cuda)

Tensor forgets(Tensor a, Tensor b) { return bend(a, 1.0); }
Tensor forgets_backward(Tensor g, Tensor a, Tensor b) { return bend_backward(g, a, 1.0); }
Tensor lacks_x(Tensor x) { return bend(x, 1.0); }
Tensor lacks_x_backward(Tensor g) { return bend(g, 1.0); }
ACTLAB_OPERATOR(forgets, "(Tensor a, Tensor b) -> Tensor")
ACTLAB_OPERATOR(forgets_backward, "(Tensor grad_y, Tensor a, Tensor b) -> Tensor")
ACTLAB_OPERATOR(lacks_x, "(Tensor x) -> Tensor")
ACTLAB_OPERATOR(lacks_x_backward, "(Tensor grad_y) -> Tensor")

__global__ void fill_kernel(float* y, int64_t n, float value) { EACH(i, n) y[i] = value; }
void fill(Tensor y, double value) { LAUNCH(fill_kernel, y)(F32(y), y.numel(), value); }
#ifndef __CUDA_ARCH__
STABLE_TORCH_LIBRARY_FRAGMENT(mine, m) { m.def("fill(Tensor(a!) y, *, float value=1.0) -> ()"); }
STABLE_TORCH_LIBRARY_IMPL(mine, CUDA, m) { m.impl("fill", TORCH_BOX(&fill)); }
#endif
"""


def half_as_wide(x):
    return x.new_empty(*x.shape[:-1], x.shape[-1] // 2)


@pytest.fixture(scope="module")
def ops():
    ops = build_cell(SOURCE)
    ops["halves"].register_fake(lambda x: x.new_empty(*x.shape[:-1], x.shape[-1] // 2))
    return ops


REFERENCES = {
    "bend": lambda x, by=2.0: x * torch.tanh(by * x),
    "halves": lambda x: torch.mul(*x.chunk(2, -1)),
    "both": lambda a, keep, b: (a * b * (keep != 0), (a + b) * (keep != 0)),
}
each_operator = pytest.mark.parametrize("name", REFERENCES)


def arguments_for(name, device, shape=(6, 10)):
    def leaf():
        return torch.randn(shape, device=device, requires_grad=True)

    return (leaf(), torch.randint(2, shape, device=device), leaf()) if name == "both" else (leaf(),)


def assert_trains_like(function, reference, arguments):
    def step(one):
        results = one(*arguments)
        results = results if isinstance(results, tuple) else (results,)
        loss = sum(result.square().sum() + result.sum() for result in results)
        return results, torch.autograd.grad(loss, [leaf for leaf in arguments if leaf.requires_grad])

    torch.testing.assert_close(step(function), step(reference), rtol=1e-4, atol=1e-5)


class Holder(torch.nn.Module):
    def __init__(self, operator):
        super().__init__()
        self.operator = operator

    def forward(self, *arguments):
        return self.operator(*arguments)


@each_operator
def test_eager_and_opcheck(ops, name, device):
    assert_trains_like(ops[name], REFERENCES[name], arguments_for(name, device))
    assert set(torch.library.opcheck(ops[name], arguments_for(name, device)).values()) == {"SUCCESS"}


@each_operator
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_compiles_to_one_graph_for_every_shape(ops, name, backend, device):
    torch.compiler.reset()
    compiled = torch.compile(ops[name], fullgraph=True, dynamic=True, backend=backend)
    assert_trains_like(compiled, REFERENCES[name], arguments_for(name, device))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_trains_like(compiled, REFERENCES[name], arguments_for(name, device, (7, 34)))


def test_a_file_gives_the_same_and_arguments_may_be_named(device):
    leaky = actlab.load("leaky_relu").leaky_relu
    compiled = torch.compile(lambda x: leaky(x=2 * x, negative_slope=0.5), fullgraph=True, backend="aot_eager")
    assert_trains_like(compiled, lambda x: F.leaky_relu(2 * x, 0.5), arguments_for("leaky", device))


@each_operator
def test_an_exported_program_is_saved_opened_and_trained(ops, name, device):
    file = io.BytesIO()
    torch.export.save(torch.export.export(Holder(ops[name]), arguments_for(name, device)), file)
    assert_trains_like(torch.export.load(file).module(), REFERENCES[name], arguments_for(name, device))


@each_operator
@pytest.mark.parametrize("batch", [3, 0])
def test_vmap(ops, name, batch, device):
    arguments = arguments_for(name, device, (batch, 4, 10))
    assert_trains_like(torch.vmap(ops[name]), REFERENCES[name], arguments)


@each_operator
def test_meta_tensors(ops, name):
    def shapes(function):
        arguments = arguments_for(name, "meta")
        results = function(*arguments)
        results = results if isinstance(results, tuple) else (results,)
        gradients = torch.autograd.grad(sum(one.sum() for one in results), arguments[::2])
        return [(one.shape, one.dtype, one.device) for one in (*results, *gradients)]

    assert shapes(ops[name]) == shapes(REFERENCES[name])


def test_a_model_is_copied_and_opens_in_another_process(ops, tmp_path, without_gpu):
    assert copy.deepcopy(Holder(ops["bend"])).operator is ops["bend"]
    assert pickle.loads(pickle.dumps(Holder(actlab.load("relu")))).operator is actlab.load("relu")
    torch.save(ops["halves"], tmp_path / "operator.pt")
    torch.export.save(torch.export.export(Holder(ops["halves"]), (torch.ones(1, 4),)), tmp_path / "program.pt2")
    code = """
import torch
halves, x = torch.load("operator.pt", weights_only=False), torch.tensor([[1.0, 2, 3, 4]])
print(halves(x).tolist(), tuple(halves(x.to("meta")).shape), torch.export.load("program.pt2").module()(x).tolist())
"""
    done = forked_python(code, environment(), tmp_path)
    assert done.stdout == "[[3.0, 8.0]] (1, 2) [[3.0, 8.0]]\n", done.stderr


def test_a_shape_that_was_not_declared_is_an_error_that_says_how_to(ops, device):
    x, undeclared = torch.ones(2, 4, device=device), ops[f"undeclared_{device.type}"]
    with FlopCounterMode(display=False):  # nothing needs the shape beforehand here
        assert undeclared(x).shape == torch.vmap(undeclared)(x[None])[0].shape == (2, 2)
    with pytest.raises(RuntimeError, match=r"returned float32 of shape \(2, 2\), where .*@undeclared_.*register_fake"):
        torch.compile(undeclared, fullgraph=True, backend="aot_eager")(x)
    assert undeclared(x).shape == (2, 2)
    with pytest.raises(RuntimeError, match="@undeclared_.*register_fake"):  # now that it has been seen to differ
        undeclared(x.to("meta"))


@pytest.mark.slow
def test_declaring_the_shape_after_that_error_is_enough(ops, device):
    x, late = torch.ones(2, 4, device=device), ops[f"late_{device.type}"]
    compiled = torch.compile(lambda x: late(x) + 1, fullgraph=True)
    with pytest.raises(RuntimeError, match="@late_.*register_fake"):
        compiled(x)
    torch.library.register_fake(late, half_as_wide)
    assert compiled(x).tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize("name", ["same", "straightened"])
def test_a_result_in_another_layout_or_in_the_inputs_memory_is_safe_to_compile(ops, name, device):
    assert set(torch.library.opcheck(ops[name], (torch.randn(4, 6, device=device).T,)).values()) == {"SUCCESS"}


def test_without_backward_it_compiles_and_only_backward_raises(ops, device):
    (x,) = arguments_for("forward_only", device)
    y = torch.compile(ops["forward_only"], fullgraph=True, backend="aot_eager")(x)
    torch.testing.assert_close(y, x * x.tanh())
    with pytest.raises(NotImplementedError, match="forward_only has no backward"):
        y.sum().backward()


def test_a_backward_of_the_wrong_form_is_named(ops, device):
    a, b = (torch.ones(3, device=device, requires_grad=True) for _ in range(2))
    ops["forgets"](a, b.detach()).sum().backward()
    with pytest.raises(RuntimeError, match="forgets_backward must return a gradient for each .* expected 2, got 1"):
        ops["forgets"](a, b).sum().backward()
    with pytest.raises(NotImplementedError, match=r"must take \(grad_y, x\), and takes \(grad_y\)"):
        ops["lacks_x"](a).sum().backward()


@pytest.mark.skipif(torch.__version__ < "2.11", reason="Dynamo cannot trace a local Function's closure")
def test_a_function_of_ones_own_compiles_with_both_parts(device):
    relu = actlab.load("relu")

    class Relu(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y, signs = relu.relu_with_signs(x)
            ctx.save_for_backward(signs)
            return y

        @staticmethod
        def backward(ctx, grad_y):
            return relu.relu_backward(grad_y.contiguous(), *ctx.saved_tensors)

    compiled = torch.compile(lambda x: Relu.apply(x), fullgraph=True, backend="aot_eager")
    assert_trains_like(compiled, torch.relu, arguments_for("relu", device))


def test_an_operator_that_writes_its_argument_compiles(ops, device):
    def filled(x):
        y = torch.empty_like(x)
        ops["fill"](y, value=3.0)
        return x + y

    x = torch.ones(2, device=device)
    assert filled(x).tolist() == torch.compile(filled, fullgraph=True, backend="aot_eager")(x).tolist() == [4, 4]
