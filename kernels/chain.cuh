// The chain written out with the library's functions.
#pragma once

// Five steps, and the value never leaves a register.
__device__ inline float chain_of(float x, float add_value) {
  float v = x + add_value;
  v = v / (1.0f + expf(-v));                         // swish
  v = tanhf(v);                                      // tanh
  v = 0.5f * v * (1.0f + erff(v * 0.70710678f));     // GELU
  return v < -1.0f ? -1.0f : (v > 1.0f ? 1.0f : v);  // hardtanh
}
