"""Is it right, and what did it touch: any callable in, plain data out."""
