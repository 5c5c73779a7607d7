"""A built function becomes a PyTorch operator: autograd, fake kernel, vmap."""
