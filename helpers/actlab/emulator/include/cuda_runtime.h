// CUDA C++ for a host compiler. Like nvcc, the emulator's build includes this header unasked.
#pragma once

#include <assert.h>
#include <ctype.h>
#include <limits.h>
#include <stdio.h>

#include <cstdlib>
#include <new>
#ifdef EMULATOR_KERNELS_ALONE  // on a GPU they get std::min and std::max unasked, from nvrtc_standard.h
#include <algorithm>
#endif

// GCC has no hook for a struct that goes straight into or out of a call, as in y[i] = f(x[i]).
// With every call inlined, those are plain loads and stores. The kernel itself stays a function, so that the
// place of an access tells which instance of a template made it.
#define __global__ __attribute__((flatten, noinline))
#define __device__
#define __host__
#define __constant__
#define __managed__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __builtin_assume(condition) void()
#define __align__(bytes) __attribute__((aligned(bytes)))

#include "emulator/atomics.h"
#include "emulator/cooperation.h"
#include "emulator/conversions.h"
#include "emulator/device_math.h"
#include "emulator/entry.h"
#include "emulator/launch.h"
#include "emulator/memory_api.h"
#include "emulator/rounding.h"
#include "emulator/runtime_api.h"
#include "emulator/special_functions.h"
#include "emulator/stream_api.h"
#include "emulator/vectors.h"

// PyTorch declares this for its packed accessors only under nvcc.
namespace at {
template <class T> struct RestrictPtrTraits { using PtrType = T* __restrict__; };
}  // namespace at
