// What Python calls in a library of kernels alone: one thread of a kernel, and the name of its type.
#pragma once

#include <typeinfo>
#include <utility>

#include "launch.h"

namespace emulator {

// Each argument lies at the start of 8 bytes. Python refuses a kernel with a wider one.
template <class... Parameters, size_t... I>
EMULATOR_UNCHECKED void unpack(void (*kernel)(Parameters...), const uint64_t* arguments, std::index_sequence<I...>) {
  kernel(*reinterpret_cast<const std::remove_reference_t<Parameters>*>(arguments + I)...);
}

template <class... Parameters>
void unpack(void (*kernel)(Parameters...), const void* arguments) {
  unpack(kernel, static_cast<const uint64_t*>(arguments), std::index_sequence_for<Parameters...>());
}

template <class... Parameters>
const char* signature(void (*)(Parameters...)) { return typeid(void(Parameters...)).name(); }

}  // namespace emulator

#define EMULATOR_ENTRY(name, kernel)                                                                  \
  EMULATOR_API void emulator_run_##name(const void* arguments) { emulator::unpack(kernel, arguments); } \
  EMULATOR_API const char* emulator_signature_##name() { return emulator::signature(kernel); }
