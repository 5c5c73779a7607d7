// Ends a loop that will not end by itself: when the user interrupts, or after a counted amount of work.
#pragma once

#include "faults.h"
#include "sampling.h"
#include "signals.h"

namespace emulator {

constexpr int64_t most_iterations = 1 << 30;  // of all loops in one thread, or in the host code: a few seconds
int64_t iterations;
volatile sig_atomic_t was_interrupted;

Handler interrupts(SIGINT, SA_RESTART, [](int) { was_interrupted = true; });

inline void stop_if_interrupted(const void* instruction) {
  if (was_interrupted) fail_anywhere("interrupted", "was interrupted", instruction);
}

[[noreturn]] __attribute__((noinline)) void stuck(const void* instruction) {
  fail_anywhere("hang", "is stuck in a loop that does not end", instruction);
}

}  // namespace emulator

EMULATOR_API int emulator_take_interrupt() {
  const int was = emulator::was_interrupted;
  return emulator::was_interrupted = false, was;
}
