"""A kernel's time without a GPU: counts from a sample of its blocks, and a card's measured constants."""
