// What rewrite.py turns `kernel<<<...>>>(...)` and `__shared__` into.
#pragma once

#include <type_traits>

#include "abi.h"

#define EMULATOR_TEXT(name) #name  // so that a launch inside a macro has the name that was passed in
// For code that only hands arguments on. Its hooks would slow both the build and every thread.
#define EMULATOR_UNCHECKED __attribute__((no_sanitize("thread")))

static const uint3& threadIdx = emulator_position.thread;
static const uint3& blockIdx = emulator_position.block;
static const dim3& blockDim = reinterpret_cast<const dim3&>(emulator_position.block_size);
static const dim3& gridDim = reinterpret_cast<const dim3&>(emulator_position.grid_size);
constexpr int warpSize = 32;

namespace emulator {

// Every loop has one of these.
__attribute__((always_inline)) constexpr void iteration() {
  if (!__builtin_is_constant_evaluated()) emulator_iteration();
}

// Every return that can end a thread has one of these: a thread may return before a barrier, but not go round it.
__attribute__((always_inline)) constexpr void returning(int lines_into_loop) {
  if (!__builtin_is_constant_evaluated()) emulator_note_return(lines_into_loop);
}

// For `return helper();`, which returns only after that call.
struct Returning {
  int lines_into_loop;
  __attribute__((always_inline)) ~Returning() { emulator_note_return(lines_into_loop); }
};

// Around the reads of a loop that only waits. It gives false, so that it can stand beside a condition.
__attribute__((always_inline)) constexpr bool spinning(bool is_so) {
  if (!__builtin_is_constant_evaluated()) emulator_note_spinning(is_so);
  return false;
}

constexpr bool in_kernel() { return !__builtin_is_constant_evaluated() && emulator_in_kernel(); }

// Every kernel starts with this, and gives it its __launch_bounds__.
__attribute__((always_inline)) inline void enter_kernel(const char* name, unsigned most_threads, int = 0, int = 0) {
  emulator_enter_kernel(name, most_threads);
}

template <class T>
constexpr char kind_of = std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : std::is_unsigned_v<T> ? 'u' : 'V';

template <class T>
constexpr bool points_to_data = std::is_pointer_v<T> && !std::is_function_v<std::remove_pointer_t<T>>;

inline size_t most_shared_bytes;  // for all kernels of this library, since a launch does not say which one it is of

template <class Closure>
EMULATOR_UNCHECKED void run_closure(const void* closure) { (*static_cast<Closure*>(closure))(); }

template <class Kernel>
struct Launcher {
  Kernel kernel;
  Launch launch;

  // Arguments are evaluated once, here, and every thread gets its own copy of them.
  template <class... Arguments>
  EMULATOR_UNCHECKED void operator()(Arguments... arguments) {
    const auto closure = [kernel = kernel, arguments...]() EMULATOR_UNCHECKED { kernel(arguments...); };
    launch.run_thread = run_closure<decltype(closure)>;
    launch.closure = &closure;
    launch.closure_bytes = sizeof closure;
    const Argument given[] = {{&arguments, sizeof arguments, kind_of<Arguments>, points_to_data<Arguments>}..., {}};
    launch.arguments = given, launch.argument_count = sizeof...(arguments);
    emulator_launch(launch);
  }
};

template <class Kernel>
EMULATOR_UNCHECKED Launcher<Kernel> launcher(const char* name, Kernel kernel, dim3 grid, dim3 block,
                                             size_t shared_bytes = 0, const void* stream = nullptr) {
  return {kernel, {name, grid, block, shared_bytes, stream, nullptr, nullptr, 0, nullptr, 0, most_shared_bytes}};
}

// A text that ends in "T = float [32][33]]".
template <class T>
constexpr const char* type_of() { return __PRETTY_FUNCTION__; }

// Declaration and Index only make each variable an instantiation, and so a slot, of its own.
template <class T, class Declaration, int Index>
T& shared(const char* name) {
  static_assert(sizeof(T) <= 48 * 1024, "a block has at most 48 KB of static shared memory");
  static void* slot;
  return *static_cast<T*>(emulator_shared(&slot, sizeof(T), sizeof(std::remove_all_extents_t<T>), name, type_of<T>()));
}

template <class T>
T& dynamic_shared() { return *static_cast<T*>(emulator_dynamic_shared(type_of<T>())); }

}  // namespace emulator
