"""Runs a few blocks of a kernel's real machine code, SASS, to count what each warp executes and touches.

NVIDIA documents only the names of these instructions. Tests hold what they compute here to the emulator's results.
"""
