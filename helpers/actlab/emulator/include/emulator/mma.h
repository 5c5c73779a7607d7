// The tensor cores' mma.m16n8k8 for TF32, behind kernels/mma.cuh.
#pragma once

#include <cmath>

#include "abi.h"

namespace emulator {

// Its accesses are all to a thread's own variables and to `operands`, which need no checks.
__attribute__((no_sanitize("thread"), noinline)) inline void mma(float* d, const float* a, const float* b) {
  // The lanes meet once, to tell each other where their operands are. A lane has two places for them, since it may
  // come here again before the others have read.
  static float operands[1024][2][6];
  static bool takes_the_second[1024];
  const Position& at = emulator_position;
  const int thread = at.thread.x + at.block_size.x * (at.thread.y + at.block_size.y * at.thread.z), lane = thread % 32;
  float* const own = operands[thread][takes_the_second[thread] ^= true];
  for (int i = 0; i < 6; ++i) {
    uint32_t bits;
    __builtin_memcpy(&bits, i < 4 ? a + i : b + i - 4, sizeof bits);
    bits &= 0xffffe000;
    __builtin_memcpy(own + i, &bits, sizeof bits);
  }
  const Exchange places = emulator_meet_warp("mma", ~0u, uintptr_t(own));
  if (places.lanes != ~0u)
    emulator_trap("called mma without all 32 lanes of its warp: is the block too small, or the call inside an if?");
  emulator_note_mma();
  for (int place = 0; place < 4; ++place) {
    double sum = d[place];
    for (int k = 0; k < 8; ++k) {
      const float* from_a = reinterpret_cast<const float*>(places.value[lane / 4 * 4 + k % 4]);
      const float* from_b = reinterpret_cast<const float*>(places.value[4 * (lane % 4 * 2 + place % 2) + k % 4]);
      sum += double(from_a[k / 4 * 2 + place / 2]) * from_b[4 + k / 4];
    }
    // Tensor cores cut a sum off where float32 would round it.
    const float nearest = float(sum);
    const bool was_rounded_up = std::isfinite(nearest) && __builtin_fabs(nearest) > __builtin_fabs(sum);
    d[place] = was_rounded_up ? __builtin_nextafterf(nearest, 0) : nearest;
  }
}

}  // namespace emulator
