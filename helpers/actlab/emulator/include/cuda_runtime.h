// CUDA C++ for a host compiler. Like nvcc, the emulator's build includes this header unasked.
#pragma once

#include <assert.h>
#include <stdio.h>

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

#include "emulator/cooperation.h"
#include "emulator/device_math.h"
#include "emulator/launch.h"
#include "emulator/runtime_api.h"
#include "emulator/vectors.h"
