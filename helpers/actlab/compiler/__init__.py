"""Source in, loaded code out: the toolchain, the cache and the error messages."""
