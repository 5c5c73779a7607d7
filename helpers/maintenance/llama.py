"""Times a training step of transformers' Llama with the swap of docs/llama.md, beside Liger and torch.compile."""

import copy
import datetime
import functools
import importlib
import importlib.metadata
import importlib.util
import json
import re
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from actlab.common.files import write_atomically
from actlab.course import location
from actlab.timing.recordings import folder_name
from actlab.timing.timer import Call, time_together

from .peers import FOLDER, fingerprint_of

FILES = ("gated", "norm_and_loss")
BATCH, LENGTH = 4, 2048
_ROUNDS = 240
SIZES = {  # Llama-3.2-1B's
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}


def path_for(card: str) -> Path:
    return FOLDER / folder_name(card) / "llama.json"


def new_model(device: str) -> Any:
    transformers = importlib.import_module("transformers")
    with torch.device(device):
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, use_cache=False)).bfloat16()


def _with_the_same_weights(model: Any) -> Any:
    return copy.deepcopy(model, {id(one): one for one in model.parameters()})


def swapped(model: Any, **others: Callable[..., Tensor]) -> Any:
    """A copy. `others` take the place of actlab's functions."""
    names: dict[str, Any] = {}
    page = (location.PACKAGED / "docs/llama.md").read_text("utf-8")
    exec(re.findall(r"```py\n(.*?)```", page, re.DOTALL)[0], names)
    names.update(others)
    names["swap"](model := _with_the_same_weights(model))
    return model


def step(model: Any, tokens: Tensor) -> Tensor:
    loss = model(tokens, labels=tokens).loss
    loss.backward()
    model.zero_grad()
    return loss.detach()


def _with_liger(model: Any) -> Any:
    importlib.import_module("torch.distributed.tensor")  # which Liger expects to be there
    liger = importlib.import_module("liger_kernel.transformers.functional")
    return swapped(
        model,
        swiglu=liger.liger_swiglu,
        rms_norm=lambda x, _, weight, eps: liger.liger_rms_norm(x, weight, eps),
        cross_entropy=functools.partial(liger.liger_cross_entropy, in_place=True),
    )


def _compiled(model: Any) -> Any:
    """Each layer, the last norm and the loss."""
    for module in (*model.model.layers, model.model.norm):
        module.compile(dynamic=False)
    model.loss_function = torch.compile(model.loss_function, dynamic=False)
    return model


def _saved_ms(before: Call, after: Call) -> tuple[float, float]:
    """The mean, and twice its standard error. The card's clock drifts by more than that, which the order cancels."""
    before()  # so that the host is ahead of the card from the first round on
    rounds = []
    for _ in range(_ROUNDS):
        events = [torch.cuda.Event(enable_timing=True) for _ in range(5)]
        events[0].record()
        for call, event in zip((before, after, after, before), events[1:], strict=True):
            call()
            event.record()
        rounds.append(events)
    torch.cuda.synchronize()
    each = [(one[0].elapsed_time(one[4]) - 2 * one[1].elapsed_time(one[3])) / 2 for one in rounds]
    return round(statistics.mean(each), 3), round(2 * statistics.stdev(each) / _ROUNDS**0.5, 3)


def record_llama() -> None:
    torch.manual_seed(0)
    eager, tokens = new_model("cuda"), torch.randint(SIZES["vocab_size"], (BATCH, LENGTH), device="cuda")
    models = {"eager": eager, "actlab": swapped(eager)}
    models |= {"Liger": _with_liger(eager)} if importlib.util.find_spec("liger_kernel") else {}
    models["torch.compile"] = _compiled(_with_the_same_weights(eager))
    models["actlab and torch.compile"] = _compiled(swapped(eager))
    only_the_loss = _with_the_same_weights(eager)
    only_the_loss.loss_function = models["actlab"].loss_function
    models["actlab's loss alone and torch.compile"] = _compiled(only_the_loss)
    calls = {name: functools.partial(step, model, tokens) for name, model in models.items()}
    losses = {name: float(call()) for name, call in calls.items()}
    weights = sum(one.nbytes for one in eager.parameters())
    rows = {
        name: {
            "ms": [one.p10_ms, one.median_ms, one.p90_ms],
            "peak_bytes": weights + one.peak_bytes,
            "loss": losses[name],
        }
        for name, one in time_together(calls).items()
    }
    libraries = ["torch", "transformers", *["liger-kernel"] * ("Liger" in models)]
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in libraries)
    card = torch.cuda.get_device_name()
    document = {
        "card": card,
        "setting": f"{versions}, {datetime.date.today()}",
        "kernels": fingerprint_of(*FILES),
        "rows": rows,
        "saved_when_compiled_ms": _saved_ms(calls["torch.compile"], calls["actlab and torch.compile"]),
    }
    write_atomically(path_for(card), f"{json.dumps(document, indent=1)}\n".encode())
    print(document, flush=True)
