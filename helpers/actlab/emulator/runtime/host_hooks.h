// The sanitizer's remaining hooks. Only host code, such as a shared_ptr, reaches them.
#pragma once

#include "state.h"

EMULATOR_API void __tsan_init() {}
EMULATOR_API void __tsan_func_entry(void*) {}
EMULATOR_API void __tsan_func_exit() {}
EMULATOR_API void __tsan_vptr_read(void**) {}
EMULATOR_API void __tsan_vptr_update(void**, void*) {}
EMULATOR_API void __tsan_ignore_thread_begin() {}
EMULATOR_API void __tsan_ignore_thread_end() {}
EMULATOR_API void __tsan_atomic_signal_fence(int) {}
EMULATOR_API void __tsan_atomic_thread_fence(int) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

#define UPDATE(bits, name, builtin)                                                          \
  EMULATOR_API uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t* p, uint##bits##_t v, int) { \
    return builtin(p, v, __ATOMIC_SEQ_CST);                                                  \
  }
#define EXCHANGE_IF(bits, strength)                                                          \
  EMULATOR_API int __tsan_atomic##bits##_compare_exchange_##strength(                        \
      uint##bits##_t* p, uint##bits##_t* expected, uint##bits##_t v, int, int) {             \
    return __atomic_compare_exchange_n(p, expected, v, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST); \
  }
#define ATOMICS(bits)                                                                        \
  EMULATOR_API uint##bits##_t __tsan_atomic##bits##_load(const uint##bits##_t* p, int) {     \
    return __atomic_load_n(p, __ATOMIC_SEQ_CST);                                             \
  }                                                                                          \
  EMULATOR_API void __tsan_atomic##bits##_store(uint##bits##_t* p, uint##bits##_t v, int) {  \
    __atomic_store_n(p, v, __ATOMIC_SEQ_CST);                                                \
  }                                                                                          \
  EMULATOR_API uint##bits##_t __tsan_atomic##bits##_compare_exchange_val(                    \
      uint##bits##_t* p, uint##bits##_t expected, uint##bits##_t v, int, int) {              \
    return __sync_val_compare_and_swap(p, expected, v);                                      \
  }                                                                                          \
  UPDATE(bits, exchange, __atomic_exchange_n) UPDATE(bits, fetch_add, __atomic_fetch_add)    \
  UPDATE(bits, fetch_sub, __atomic_fetch_sub) UPDATE(bits, fetch_and, __atomic_fetch_and)    \
  UPDATE(bits, fetch_or, __atomic_fetch_or) UPDATE(bits, fetch_xor, __atomic_fetch_xor)      \
  EXCHANGE_IF(bits, strong) EXCHANGE_IF(bits, weak)

ATOMICS(8) ATOMICS(16) ATOMICS(32) ATOMICS(64)
