"""Stores what users of a release may have kept. Run it with that release's code: pin.py CHECKOUT FOLDER."""

import importlib
import json
import pickle
import sys
from pathlib import Path

import torch

checkout, folder = map(Path, sys.argv[1:])
sys.path.insert(0, str(checkout / "helpers"))
actlab, notebook = map(importlib.import_module, ["actlab", "actlab.notebook"])
torch.manual_seed(0)

results = actlab.recorded("relu")
results.save(folder / "results.json")

chain, x = actlab.nn.FusedChain(6, 4, (4,)), torch.randn(3, 6)
torch.save({"state_dict": chain.state_dict(), "x": x, "y": chain(x).detach()}, folder / "fused_chain.pt")

activations = [actlab.nn.ReLU(), actlab.nn.LeakyReLU(0.2), actlab.nn.SELU(inplace=True), actlab.nn.Swish()]
chains = [actlab.nn.FusedChain(6, 6, (6,), tensor_cores=True), actlab.nn.FusedChain(6, 6, (6,))]
variants = [variant(6, 6, (6,)) for variant in (notebook.TF32, notebook.BFloat16, notebook.SplitOnce)]
values = [
    results,
    actlab.check(lambda x: 1.0507 * x, "selu"),
    actlab.trace(actlab.load("relu").relu_naive, torch.ones(5)),
    actlab.show("relu", "Relu"),
    notebook.exercise(torch.abs, "relu"),
]
with torch.no_grad():
    modules = [(module, module(x.clone())) for module in activations + chains + variants]
    program = torch.export.export(torch.nn.Sequential(*chains, *activations), (x,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # paths of this machine
    torch.export.save(program, folder / "program.pt2")
    pickled = {"x": x, "modules": modules, "values": [(value, repr(value)) for value in values]}
    (folder / "objects.pickle").write_bytes(pickle.dumps(pickled | {"program's answer": program.module()(x)}))

names = sorted(name for name in torch._C._dispatch_get_all_op_names() if name.startswith("actlab::"))
schemas = [str(torch._C._get_schema(name, "")) for name in names]
(folder / "schemas.txt").write_text("\n".join(schemas) + "\n")

course = {f"kernels/{path.name}": path.read_text("utf-8") for path in sorted(checkout.glob("kernels/*"))}
for path in sorted(checkout.glob("notebooks/*.ipynb")):
    cells = json.loads(path.read_bytes())["cells"]
    course[f"notebooks/{path.name}"] = [[cell["cell_type"], "".join(cell["source"])] for cell in cells]
course |= {f"notebooks/{name}": (checkout / "notebooks" / name).read_text() for name in ("conftest.py", "nbval.cfg")}
(folder / "course.json").write_text(json.dumps(course, indent=1, ensure_ascii=False) + "\n", "utf-8")
