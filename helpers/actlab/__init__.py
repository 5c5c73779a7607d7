from .build.library import load
from .build.toolchain import device
