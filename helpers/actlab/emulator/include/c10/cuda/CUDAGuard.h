#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/cuda/CUDAStream.h>

namespace c10::cuda {

// There is one device and no real stream, so a guard has nothing to switch.
struct CUDAGuard {
  CUDAGuard() = default;
  template <class Place> explicit CUDAGuard(const Place&) {}
  template <class Place> void set_device(const Place&) {}
  void set_index(DeviceIndex) {}
};
using OptionalCUDAGuard = CUDAGuard;
using CUDAStreamGuard = CUDAGuard;

}  // namespace c10::cuda
