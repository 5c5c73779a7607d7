// What the parts of the runtime share. None of it is instrumented.
#pragma once

#define EMULATOR_POSITION emulator::Position
#include <emulator/abi.h>

#include <string>
#include <vector>

namespace emulator {

// The layouts of these three are repeated in runtime.py.
struct Settings {
  int64_t checked;       // accesses are compared with the registered regions
  int64_t reversed;      // a block's threads run from last to first
  int64_t edge_blocks;   // if positive, only this many blocks at each end of a grid run
  int64_t access_limit;  // if positive, up to this many accesses are recorded
};

struct LaunchRecord {
  char kernel[128];
  int64_t grid[3], block[3], on_current_stream;
};

struct AccessRecord {
  int64_t launch, block, thread, region, offset, bytes, is_write, instruction;
};

extern Settings settings;
extern std::vector<LaunchRecord> launches;
extern const Launch* running;  // null between launches
extern char current_stream;    // only its address matters: it is not the default stream

// scheduler.cpp
void run_grid(const Launch& launch);  // throws if a thread called fail
[[noreturn]] void fail(const char* kind, const std::string& what, const void* instruction = nullptr);
bool on_thread_stack(uintptr_t address);
extern int64_t accesses_of_thread;

// memory.cpp
void begin_launch(const Launch& launch);
void begin_block();

// launch.cpp
void note_fault(const char* kind, const void* instruction);
std::string coordinates(uint3 index, dim3 size);

}  // namespace emulator
