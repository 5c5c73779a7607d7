"""Stores what users of a release may have kept. Run it with that release's code: pin.py CHECKOUT FOLDER."""

import importlib
import json
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import torch

checkout, folder = (Path(word).resolve() for word in sys.argv[1:])
sys.path.insert(0, str(checkout / "helpers"))
actlab, notebook, magic = map(importlib.import_module, ["actlab", "actlab.notebook", "actlab.notebook.magic"])

CELL = """template <class Real> __device__ Real softsign(Real x) { return x / (1 + abs(x)); }
ACTLAB_ACTIVATION(softsign, "(Tensor x) -> Tensor")

__global__ void halves_kernel(const float* x, float* y, int64_t n, int64_t d) {
  const int64_t i = thread_index();
  if (i < n) y[i] = x[i / d * 2 * d + i % d] * x[i / d * 2 * d + i % d + d];
}
Tensor halves(Tensor input) {
  const Tensor x = actlab::contiguous(dense_float32(input));
  Tensor y = actlab::allocate_contiguous(x, ScalarType::Float, {x.size(0), x.size(1) / 2});
  halves_kernel<<<blocks_for(y.numel(), 64), 64, 0, current_stream(x)>>>(
      elements<float>(x), elements<float>(y), y.numel(), y.size(1));
  return y;
}
ACTLAB_OPERATOR(halves, "(Tensor x) -> Tensor")
"""
DECLARATION = """@halves.register_fake
def _(x):
    return x.new_empty(x.shape[0], x.shape[1] // 2)
"""
KERNEL_CELL = "__global__ void twice(float* x) { x[threadIdx.x] *= 2; }\n"
ADDED = {
    # As the docs say, with a header of its own.
    "kernels/documented.cu": """#include "elementwise.cuh"
#include "factor.cuh"
template <class Real> __device__ Real documented(Real x, float beta) { return factor * x * sigmoid(beta * x); }
ACTLAB_ACTIVATION(documented, "(Tensor x, float beta=1.5) -> Tensor")
""",
    "kernels/factor.cuh": "#pragma once\nconstexpr float factor = 3;\n",
    # With a header and a name that only this release's own files showed.
    "kernels/borrowed.cu": """#include "views.cuh"
struct Cube { template <class Real> __device__ Real operator()(Real x) const { return x * x * x; } };
Tensor borrowed(Tensor x) { return actlab::map_view(Cube{}, x); }
ACTLAB_OPERATOR(borrowed, "(Tensor x) -> Tensor")
""",
}
EDIT = "kernels/relu.cu", "return x < 0 ? Real(0) : x;", "return x < 0 ? Real(0) : x > 1 ? Real(1) : x;"


class Calling(torch.nn.Module):
    def __init__(self, *functions):
        super().__init__()
        self.functions = functions

    def forward(self, x):
        return [function(x) for function in self.functions]


def store_json(name, value):
    (folder / name).write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", "utf-8")


def store_program(name, *functions):
    program = torch.export.export(Calling(*functions), (x,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # paths of this machine
    torch.export.save(program, folder / f"{name}.pt2")
    answers[name] = program.module()(x)


def store_course():
    files = [*checkout.glob("kernels/**/*.cu*"), checkout / "notebooks/conftest.py", checkout / "notebooks/nbval.cfg"]
    course = {str(path.relative_to(checkout)): path.read_text("utf-8") for path in sorted(files)}
    for path in sorted(checkout.glob("notebooks/*.ipynb")):
        cells = json.loads(path.read_bytes())["cells"]
        course[f"notebooks/{path.name}"] = [[cell["cell_type"], "".join(cell["source"])] for cell in cells]
    store_json("course.json", course)


def store_timings():
    results = actlab.benchmark({"mine": lambda x: x.clamp(min=0)}, "relu", sizes=[1 << 16, 1 << 20])
    assert results.measurements and results.estimates
    results.save(folder / "results.json")
    (folder / "results.pickle").write_bytes(pickle.dumps(results))
    shutil.copy(next(checkout.glob("helpers/actlab/**/cards/h200.json")), folder / "card.json")


def store_ours():
    chain, nn = actlab.nn.FusedChain(6, 4, (4,)), actlab.nn
    torch.save({"state_dict": chain.state_dict(), "x": x, "y": chain(x)}, folder / "fused_chain.pt")
    of_one = [nn.ReLU(), nn.LeakyReLU(0.2), nn.SELU(inplace=True), nn.Swish(), nn.Softmax(0), chain]
    of_one += [nn.FusedChain(6, 6, (6,), tensor_cores=True)]
    of_two = [nn.SwiGLU(), nn.GEGLU(), nn.GEGLU("tanh")]
    variants = [variant(6, 6, (6,)) for variant in (notebook.TF32, notebook.BFloat16, notebook.SplitOnce)]
    calls = [*((module, (x,)) for module in of_one + variants), *((module, (x, x.flip(0))) for module in of_two)]
    modules = [(module, given, module(*(one.clone() for one in given))) for module, given in calls]
    (folder / "modules.pickle").write_bytes(pickle.dumps(modules))
    whole = torch.nn.Sequential(of_one[-1], *of_one[:-1]).requires_grad_(False)
    store_program("ours", whole, *(lambda x, gate=gate: gate(*x.chunk(2, -1)) for gate in of_two))
    names = sorted(name for name in torch._C._dispatch_get_all_op_names() if name.startswith("actlab::"))
    (folder / "schemas.txt").write_text("".join(f"{torch._C._get_schema(name, '')}\n" for name in names))


def store_a_learners(copy):
    name, old, new = EDIT
    files = ADDED | {name: (checkout / name).read_text("utf-8").replace(old, new)}
    assert new in files[name]
    store_json("learner.json", {"cell": CELL, "declaration": DECLARATION, "files": files})
    shutil.copytree(checkout / "kernels", copy / "kernels")
    for name, text in files.items():
        (copy / name).write_text(text, "utf-8")
    os.chdir(copy)
    names = dict(magic.build_cell(CELL))
    exec(DECLARATION, names)
    operators = {name: names[name] for name in ("softsign", "halves")}
    store_program("cell", *operators.values())
    for file, name in {"documented": "documented", "borrowed": "borrowed", "relu": "relu", "catalog": "mish"}.items():
        store_program(file, getattr(actlab.load(file), name))
    operators["documented"] = actlab.load("documented").documented
    stored = {"operators": operators, "kernel": magic.build_cell(KERNEL_CELL)["twice"]}
    (folder / "operators.pickle").write_bytes(pickle.dumps(stored))


torch.manual_seed(0)
x, answers = torch.randn(3, 6), {}
folder.mkdir(exist_ok=True)
with torch.no_grad(), tempfile.TemporaryDirectory() as scratch:
    store_course()
    store_timings()
    store_ours()
    store_a_learners(Path(scratch))
torch.save({"x": x, **answers}, folder / "answers.pt")
