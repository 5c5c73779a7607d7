"""What only sources that include torch/extension.h need, as KernelBench's solutions do."""
