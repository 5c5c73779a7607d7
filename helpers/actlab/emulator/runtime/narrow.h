// To and from the 16-bit types, by PyTorch's own rules. Here they are compiled once, and not into every library.
#pragma once

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include "state.h"

uint16_t emulator_to_half(float x) noexcept { return c10::Half(x).x; }
float emulator_from_half(uint16_t bits) noexcept { return c10::Half(bits, c10::Half::from_bits()); }
uint16_t emulator_to_bfloat16(float x) noexcept { return c10::BFloat16(x).x; }
float emulator_from_bfloat16(uint16_t bits) noexcept { return c10::BFloat16(bits, c10::BFloat16::from_bits()); }
