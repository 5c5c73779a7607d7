"""Source in, loaded operators out: the toolchain, the cache and the error messages."""
