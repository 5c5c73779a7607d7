// From floating point to integer, a GPU gives the nearest value that fits. x86 gives the most negative one.
#pragma once

#include <math.h>

#include <cstdint>
#include <limits>

namespace emulator {

// As PTX's cvt does it. NaN gives 0 from float to 32 bits, and else the top bit alone.
template <class Integer, class Real>
__attribute__((no_sanitize("float-cast-overflow"))) Integer saturate(Real x) {
  using Limits = std::numeric_limits<Integer>;
  if (x != x) return sizeof(Real) == 4 && sizeof(Integer) == 4 ? 0 : Integer(uint64_t(1) << (8 * sizeof(Integer) - 1));
  return x <= Real(Limits::min()) ? Limits::min() : x >= Real(Limits::max()) ? Limits::max() : Integer(x);
}

}  // namespace emulator

#define EMULATOR_ROUNDINGS(name, Integer, Real)                                            \
  inline Integer name##_rn(Real x) { return emulator::saturate<Integer>(Real(rint(x))); }  \
  inline Integer name##_rz(Real x) { return emulator::saturate<Integer>(x); }              \
  inline Integer name##_ru(Real x) { return emulator::saturate<Integer>(Real(ceil(x))); }  \
  inline Integer name##_rd(Real x) { return emulator::saturate<Integer>(Real(floor(x))); }
EMULATOR_ROUNDINGS(__float2int, int, float)
EMULATOR_ROUNDINGS(__float2uint, unsigned, float)
EMULATOR_ROUNDINGS(__float2ll, long long, float)
EMULATOR_ROUNDINGS(__float2ull, unsigned long long, float)
EMULATOR_ROUNDINGS(__double2int, int, double)
EMULATOR_ROUNDINGS(__double2uint, unsigned, double)
EMULATOR_ROUNDINGS(__double2ll, long long, double)
EMULATOR_ROUNDINGS(__double2ull, unsigned long long, double)
#undef EMULATOR_ROUNDINGS

// Casts and implicit conversions. Arm saturates by itself, and clang has a flag for it. g++ only announces a value
// that does not fit, through the sanitizer's handler, and then converts it anyway. So the handler notes what the
// instruction will give and what it should, and an assembler macro swaps the one for the other.
#if defined(EMULATOR_MENDS_CONVERSIONS) && defined(__x86_64__)
asm(R"(
.macro emulator_convert instruction, a, b, c, d
  .ifb \c
    \instruction \a, \b
    emulator_mend \b
  .else
    .ifb \d
      \instruction \a,\b, \c
      emulator_mend \c
    .else
      \instruction \a,\b,\c, \d
      emulator_mend \d
    .endif
  .endif
.endm
.macro emulator_mend result
  pushfq
  cmp emulator_conversion(%rip), \result
  cmove emulator_conversion+8(%rip), \result
  movq $0, emulator_conversion(%rip)
  movq $0, emulator_conversion+8(%rip)
  popfq
.endm
.irp instruction, cvttss2si, cvttsd2si
  .irp width, l, q
    .macro \instruction\width operands:vararg
      emulator_convert \instruction, \operands
    .endm
  .endr
.endr
)");

extern "C" {

__attribute__((weak)) struct EmulatorConversion { int64_t given, wanted; } emulator_conversion;

struct EmulatorType { uint16_t kind, info; };  // the sanitizer's: a float's bits, or 2 * log2(bits) + is_signed
struct EmulatorCast { const char* file; uint32_t line, column; const EmulatorType *from, *to; };

__attribute__((weak, no_sanitize("thread", "float-cast-overflow"), flatten))
void emulator_cast_overflows(const EmulatorCast* cast, uintptr_t bits) asm("__ubsan_handle_float_cast_overflow");
void emulator_cast_overflows(const EmulatorCast* cast, uintptr_t bits) {
  if (cast->from->info > 64) return;
  const bool is_signed = cast->to->info & 1;
  const int width = 1 << (cast->to->info >> 1);
  const auto note = [&](auto x) __attribute__((no_sanitize("thread", "float-cast-overflow"))) {
    using emulator::saturate;
    int64_t wanted = is_signed ? int64_t(saturate<int32_t>(x)) : int64_t(saturate<uint32_t>(x));
    // For an unsigned 64-bit result of a large value, g++ flips the top bit afterwards.
    if (width == 64) wanted = is_signed || !(x < 0) ? saturate<int64_t>(x) : 0;
    const bool is_wide = width == 64 || (width == 32 && !is_signed);
    const int64_t given = is_wide ? (fabs(x) < 0x1p63 ? int64_t(x) : INT64_MIN) : (fabs(x) < 0x1p31 ? int32_t(x) : INT32_MIN);
    emulator_conversion = {given, wanted};
  };
  union { uintptr_t bits; float single; double twice; } value{bits};
  cast->from->info == 32 ? note(value.single) : note(value.twice);
}

}
#endif
