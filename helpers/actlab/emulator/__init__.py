"""The same CUDA source on a CPU: the launch rewrite, the shim headers and the access hooks."""
