"""What the workers' server imports, once for all of them."""

import gc
import importlib

gc.disable()  # collections are a fifth of an import's time
importlib.import_module("torch._dynamo")  # the first operation on a meta tensor would import it
importlib.import_module(".workers", __package__)
gc.freeze()  # these objects stay, so no collection need visit them
gc.enable()
