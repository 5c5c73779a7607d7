#pragma once

#include <c10/cuda/CUDAFunctions.h>

extern "C" int32_t emulator_current_stream(int32_t device, void** stream);

namespace c10::cuda {

struct CUDAStream {
  void* handle;

  cudaStream_t stream() const { return static_cast<cudaStream_t>(handle); }
  operator cudaStream_t() const { return stream(); }
  void synchronize() const {}
  DeviceIndex device_index() const { return 0; }
};

inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) {
  CUDAStream current;
  emulator_current_stream(0, &current.handle);
  return current;
}
inline CUDAStream getDefaultCUDAStream(DeviceIndex = -1) { return {nullptr}; }
inline CUDAStream getStreamFromPool(bool = false, DeviceIndex = -1) { return {nullptr}; }

}  // namespace c10::cuda
