// Runs a little of a launch that is too large to run: a few blocks, and only the start of a long thread.
#pragma once

#include <setjmp.h>

#include <cstring>

#include "regions.h"
#include "state.h"

namespace emulator::sampling {

constexpr int64_t most_accesses = 64, most_iterations = 1024;  // of one thread
constexpr size_t most_host_bytes = 1 << 20;               // that the host code may allocate, copy or fill by itself

// Memory that holds nothing until it is read, and then the values, over and over.
struct Filled : Range {
  const char* values;
  size_t value_bytes;
};

// The layout is repeated in runtime.py.
struct ArgumentRecord {
  int64_t launch, kind, bytes;
  char value[1024];
};

std::vector<Filled> filled;
std::vector<ArgumentRecord> arguments;
jmp_buf* ends[1024];
int64_t accesses_made[1024];

inline bool is_on() { return settings.sampled_blocks > 0; }

// The first, the last, and even steps between them.
inline uint64_t block_at(uint64_t place, uint64_t blocks) {
  const uint64_t count = settings.sampled_blocks;
  return blocks <= count ? place : place * (blocks - 1) / (count - 1);
}

[[noreturn]] void cut_thread_short() {
  mark_launch(&LaunchRecord::was_cut_short), last_access = nullptr;
  _longjmp(*ends[thread_number], 1);
}

__attribute__((noinline)) void run_thread() {
  jmp_buf end;
  ends[thread_number] = &end, accesses_made[thread_number] = 0;
  if (!_setjmp(end)) running->run_thread(running->closure);
}

void touch(uintptr_t address, size_t bytes, bool is_write) {
  if (++accesses_made[thread_number] > most_accesses) cut_thread_short();
  for (const Filled& memory : filled) {
    if (is_write || !memory.holds(address, bytes)) continue;
    for (size_t b = 0; b < bytes; ++b) {
      reinterpret_cast<char*>(address)[b] = memory.values[(address - memory.start + b) % memory.value_bytes];
    }
  }
}

void keep_arguments(const Launch& launch) {
  for (size_t a = 0; a < launch.argument_count; ++a) {
    const Argument& given = launch.arguments[a];
    arguments.push_back({int64_t(launches.size()) - 1, given.kind, int64_t(given.bytes), {}});
    memcpy(arguments.back().value, given.address, std::min(given.bytes, sizeof ArgumentRecord::value));
  }
}

}  // namespace emulator::sampling

EMULATOR_API void emulator_fill(uintptr_t start, size_t bytes, const char* values, size_t value_bytes) {
  emulator::sampling::filled.push_back({{start, bytes}, values, value_bytes});
}

EMULATOR_API const emulator::sampling::ArgumentRecord* emulator_arguments(int64_t* count) {
  return *count = int64_t(emulator::sampling::arguments.size()), emulator::sampling::arguments.data();
}

int emulator_multiprocessors(int usual) {
  return emulator::settings.multiprocessors ? int(emulator::settings.multiprocessors) : usual;
}
