// The tensor cores' mma.m16n8k8 for TF32, behind kernels/mma.cuh.
#pragma once

#include <cmath>

#include "scheduler.h"

namespace emulator {
namespace {

struct Fragments {
  float* d;
  const float *a, *b;
  bool is_multiplied;
};

double as_tf32(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  bits &= 0xffffe000;
  memcpy(&value, &bits, sizeof bits);
  return value;
}

// Tensor cores cut a sum off where float32 would round it.
float cut_off(double sum) {
  const float nearest = float(sum);
  return std::isfinite(nearest) && std::fabs(nearest) > std::fabs(sum) ? std::nextafter(nearest, 0.0f) : nearest;
}

void multiply(const Exchange& offers) {
  const auto of = [&](int lane) { return reinterpret_cast<Fragments*>(offers.value[lane]); };
  double a[16][8], b[8][8];
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i) a[lane / 4 + i % 2 * 8][lane % 4 + i / 2 * 4] = as_tf32(of(lane)->a[i]);
    for (int i = 0; i < 2; ++i) b[lane / 4][lane % 4 + i * 4] = as_tf32(of(lane)->b[i]);
  }
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i) {
      double sum = of(lane)->d[i];
      for (int k = 0; k < 8; ++k) sum += a[lane / 4 + i / 2 * 8][k] * b[lane % 4 * 2 + i % 2][k];
      of(lane)->d[i] = cut_off(sum);
    }
    of(lane)->is_multiplied = true;
  }
}

}  // namespace
}  // namespace emulator

// The first lane to go on after the meeting multiplies for all, while their fragments are still there.
void emulator_mma(float* d, const float* a, const float* b) {
  Fragments own{d, a, b, false};
  const void* const caller = __builtin_return_address(0);
  const Exchange& offers = meet_warp("mma", ~0u, uintptr_t(&own), caller);
  if (offers.lanes != ~0u) {
    fail("crash", "called mma without all 32 lanes of its warp: is the block too small, or the call inside an if?", caller);
  }
  mark_launch(&LaunchRecord::uses_mma);
  if (!own.is_multiplied) multiply(offers);
}
