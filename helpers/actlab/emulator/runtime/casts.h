// The runtime's half of emulator/conversions.h: a floating-point value does not fit its unsigned type.
#pragma once

#include <emulator/conversions.h>

#include <cstring>

#include "state.h"

// Of the conversion that comes next. The compiler may have dropped that one, so each access to a tensor clears this
// too.
extern "C" {
__attribute__((visibility("default"))) struct UnsignedCast { int64_t given, wanted; } emulator_unsigned_cast;
}

namespace emulator {

// The sanitizer's own layouts. `info` is a float's bits, or 2 * log2(bits) + is_signed.
struct CastType { uint16_t kind, info; };
struct Cast { const char* file; uint32_t line, column; const CastType *from, *to; };

template <class Real>
void note_unsigned_cast(uintptr_t bits, int width) {
  Real x;
  memcpy(&x, &bits, sizeof x);
  if (width == 64 && !(x < 0)) return;  // g++ mends the top bit itself
  emulator_unsigned_cast = {width < 32 ? saturate<int32_t>(x) : saturate<int64_t>(x), saturate<uint32_t>(x)};
}

}  // namespace emulator

EMULATOR_API void __ubsan_handle_float_cast_overflow(const emulator::Cast* cast, uintptr_t bits) {
  if (cast->to->info & 1) return;
  const int width = 1 << (cast->to->info >> 1);
  if (cast->from->info == 32) emulator::note_unsigned_cast<float>(bits, width);
  if (cast->from->info == 64) emulator::note_unsigned_cast<double>(bits, width);
}
