"""KernelBench's format: read a solution, judge it in a child process, export ours."""
