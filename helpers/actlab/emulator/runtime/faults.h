// Ends a launch from inside one of its threads, and keeps the reason for Python.
#pragma once

#include <dlfcn.h>
#include <setjmp.h>

#include <cstdio>
#include <string>

#include "state.h"

namespace emulator {

struct Fault {
  const char* kind;
  const char* library;
  int64_t offset;
} fault;

jmp_buf abandon;
std::string failure;

std::string coordinates(uint3 index, dim3 size) {
  char text[48];
  const char* format = size.z != 1 ? "(%u, %u, %u)" : size.y != 1 ? "(%u, %u)" : "%u";
  snprintf(text, sizeof text, format, index.x, index.y, index.z);
  return text;
}

void note_fault(const char* kind, const void* instruction) {
  Dl_info found{};
  if (instruction) dladdr(instruction, &found);
  fault = {kind, found.dli_fname, int64_t(uintptr_t(instruction) - uintptr_t(found.dli_fbase)) - 1};
}

// An exception cannot unwind through a hook or out of a fiber, so this jumps, and run_grid throws.
[[noreturn]] void fail(const char* kind, const std::string& what, const void* instruction = nullptr) {
  const Position& at = emulator_position;
  failure = "in " + std::string(running->kernel) + ", block " + coordinates(at.block, at.grid_size) +
            ", thread " + coordinates(at.thread, at.block_size) + " " + what;
  note_fault(kind, instruction);
  _longjmp(abandon, 1);
}

}  // namespace emulator

EMULATOR_API const emulator::Fault* emulator_fault() { return &emulator::fault; }
