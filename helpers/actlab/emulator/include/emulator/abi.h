// What a kernel library and the emulator's runtime share.
#pragma once

#include <cstddef>
#include <cstdint>

#define EMULATOR_API extern "C" __attribute__((visibility("default")))

struct uint3 { unsigned x, y, z; };

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
};

namespace emulator {

// No dim3, since GCC does not take an object with a constructor for a constant.
struct Position {
  uint3 thread, block, block_size, grid_size;
};

constexpr size_t most_shared_on_request = 163 * 1024;

// As the launch gives it, before any conversion to its parameter's type.
struct Argument {
  const void* address;
  size_t bytes;
  char kind;  // NumPy's: f, i, u, or V for plain bytes
  bool points_to_data;
};

struct Launch {
  const char* kernel;
  dim3 grid_size, block_size;
  size_t shared_bytes;
  const void* stream;
  void (*run_thread)(const void* closure);
  const void* closure;
  size_t closure_bytes;
  const Argument* arguments;
  size_t argument_count;
  size_t most_shared_bytes;  // that cudaFuncSetAttribute has asked for
};

enum class Memory { other, device, managed, pinned, heap, variable };  // the last: __device__ or __constant__

// What the lanes of a warp offered at their last meeting.
struct Exchange {
  uint64_t value[32];
  unsigned lanes;
};

}  // namespace emulator

// A thread never sees its position change, and reads of a constant cost no hook.
#ifndef EMULATOR_POSITION
#define EMULATOR_POSITION const emulator::Position
#endif
extern "C" {
__attribute__((visibility("default"))) extern EMULATOR_POSITION emulator_position;
}

EMULATOR_API void emulator_launch(const emulator::Launch& launch);
EMULATOR_API int emulator_barrier(bool vote);  // returns how many threads voted true
EMULATOR_API emulator::Exchange emulator_meet_warp(const char* intrinsic, unsigned mask, uint64_t value,
                                                   int source = -1, int width = 32);
EMULATOR_API unsigned emulator_active_lanes(int line);
EMULATOR_API int64_t emulator_clock();
EMULATOR_API void emulator_mma(float* d, const float* a, const float* b);
EMULATOR_API void emulator_note_shuffle(const char* intrinsic, const char* type, int lane, const void* value,
                                        size_t bytes);
EMULATOR_API void* emulator_shared(void** slot, size_t bytes, size_t item_bytes, const char* name, const char* type);
EMULATOR_API void* emulator_dynamic_shared(const char* type);
EMULATOR_API void* emulator_allocate(size_t bytes, emulator::Memory memory);
EMULATOR_API bool emulator_release(void* address, emulator::Memory memory);
EMULATOR_API void emulator_name_next(const char* name, size_t item_bytes);
EMULATOR_API void emulator_declare(const volatile void* address, size_t bytes, emulator::Memory memory);
EMULATOR_API size_t emulator_free_bytes();
EMULATOR_API size_t* emulator_limits();
EMULATOR_API int emulator_take_error(bool clears);
EMULATOR_API bool emulator_has_device(int device);
EMULATOR_API void emulator_refuse(int error, const char* why);
EMULATOR_API void emulator_warn(const char* what);
EMULATOR_API int64_t emulator_waits(bool waits_now);  // how often the host has waited for the GPU
EMULATOR_API int emulator_multiprocessors(int usual);
EMULATOR_API void emulator_fence(bool is_for_all_blocks);
EMULATOR_API void emulator_begin_atomic(bool compares, bool is_for_its_block);
EMULATOR_API void emulator_end_atomic();
EMULATOR_API void emulator_iteration();
EMULATOR_API void emulator_note_return(int lines_into_loop);
EMULATOR_API void emulator_note_spinning(bool is_so);
EMULATOR_API bool emulator_in_kernel();
EMULATOR_API void emulator_enter_kernel(const char* name, unsigned most_threads);
EMULATOR_API void* emulator_memmove(void* to, const void* from, size_t bytes);
EMULATOR_API void* emulator_memset(void* to, int byte, size_t bytes);
EMULATOR_API int emulator_printf(const char* format, ...);
EMULATOR_API void emulator_cuda_memcpy(void* to, const void* from, size_t bytes, int kind, bool is_async);
EMULATOR_API void emulator_cuda_memset(void* to, int byte, size_t bytes);
EMULATOR_API __attribute__((const)) uint16_t emulator_to_half(float x) noexcept;
EMULATOR_API __attribute__((const)) float emulator_from_half(uint16_t bits) noexcept;
EMULATOR_API __attribute__((const)) uint16_t emulator_to_bfloat16(float x) noexcept;
EMULATOR_API __attribute__((const)) float emulator_from_bfloat16(uint16_t bits) noexcept;
EMULATOR_API __attribute__((noreturn)) void emulator_trap(const char* reason);
