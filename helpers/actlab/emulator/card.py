"""The one card that the emulator says it is, to C++, to Python and to nvcc."""

NAME = "actlab emulator"
CAPABILITY = 80  # 8.0, the first with bfloat16 arithmetic
MULTIPROCESSORS = 8
MEMORY_BYTES = 1 << 34

DEFINES = [
    f'-DEMULATOR_CARD="{NAME}"',
    f"-DEMULATOR_ARCH={CAPABILITY * 10}",
    f"-DEMULATOR_MULTIPROCESSORS={MULTIPROCESSORS}",
    f"-DEMULATOR_MEMORY_BYTES={MEMORY_BYTES}",
]
