// The host's side of CUDA, for one imaginary device whose launches have ended when they return.
#pragma once

#include <string.h>

#include "abi.h"

enum cudaError { cudaSuccess = 0, cudaErrorInvalidValue = 1, cudaErrorMemoryAllocation = 2 };
using cudaError_t = cudaError;
using cudaStream_t = struct CUstream_st*;
#define cudaStreamDefault 0x00  // a flag, which also serves as the null stream
#define cudaStreamNonBlocking 0x01
#define cudaStreamLegacy ((cudaStream_t)0x1)
#define cudaStreamPerThread ((cudaStream_t)0x2)

enum cudaMemcpyKind {
  cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault
};

// Each value is the attribute's answer.
enum cudaDeviceAttr {
  cudaDevAttrComputeCapabilityMajor = EMULATOR_ARCH / 100,
  cudaDevAttrComputeCapabilityMinor = EMULATOR_ARCH / 10 % 10,
  cudaDevAttrMultiProcessorCount = -1,  // the one that an estimate changes
  cudaDevAttrMaxBlocksPerMultiprocessor = 32,
  cudaDevAttrMaxRegistersPerBlock = 1 << 16,
  cudaDevAttrL2CacheSize = 40 << 20,
  cudaDevAttrMaxSharedMemoryPerBlockOptin = 48 * 1024,
  cudaDevAttrMaxSharedMemoryPerMultiprocessor = 164 * 1024,
  cudaDevAttrWarpSize = 32,
  cudaDevAttrMaxThreadsPerBlock = 1024,
  cudaDevAttrMaxThreadsPerMultiProcessor = 2048,
  cudaDevAttrMaxSharedMemoryPerBlock = 48 * 1024,
  cudaDevAttrMaxGridDimX = 0x7fffffff,
};

struct cudaDeviceProp {
  char name[256] = EMULATOR_CARD;
  int major = cudaDevAttrComputeCapabilityMajor, minor = cudaDevAttrComputeCapabilityMinor;
  int multiProcessorCount = emulator_multiprocessors(EMULATOR_MULTIPROCESSORS);
  int warpSize = cudaDevAttrWarpSize;
  int maxThreadsPerBlock = cudaDevAttrMaxThreadsPerBlock;
  int maxThreadsPerMultiProcessor = cudaDevAttrMaxThreadsPerMultiProcessor;
  int maxThreadsDim[3] = {1024, 1024, 64};
  int maxGridSize[3] = {cudaDevAttrMaxGridDimX, 65535, 65535};
  int maxBlocksPerMultiProcessor = cudaDevAttrMaxBlocksPerMultiprocessor;
  int regsPerBlock = cudaDevAttrMaxRegistersPerBlock, regsPerMultiprocessor = cudaDevAttrMaxRegistersPerBlock;
  int l2CacheSize = cudaDevAttrL2CacheSize;
  size_t sharedMemPerBlock = cudaDevAttrMaxSharedMemoryPerBlock;
  size_t sharedMemPerBlockOptin = cudaDevAttrMaxSharedMemoryPerBlockOptin;
  size_t sharedMemPerMultiprocessor = cudaDevAttrMaxSharedMemoryPerMultiprocessor;
  size_t totalGlobalMem = EMULATOR_MEMORY_BYTES, totalConstMem = 64 * 1024;
};

// A failed launch throws at once, so there is never an error to collect.
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t error) { return error ? "failed" : "no error"; }
inline const char* cudaGetErrorName(cudaError_t error) { return error ? "cudaError" : "cudaSuccess"; }

inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return *stream = reinterpret_cast<cudaStream_t>(stream), cudaSuccess;
}
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return cudaStreamCreate(stream); }

inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) { return *properties = {}, cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  return *value = attribute < 0 ? cudaDeviceProp().multiProcessorCount : attribute, cudaSuccess;
}

// Hints and estimates, which only tune a launch.
enum cudaFuncCache {
  cudaFuncCachePreferNone,
  cudaFuncCachePreferShared,
  cudaFuncCachePreferL1,
  cudaFuncCachePreferEqual
};
template <class Kernel>
cudaError_t cudaFuncSetCacheConfig(Kernel, cudaFuncCache) { return cudaSuccess; }
inline cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }
template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int block_size, size_t) {
  return *blocks = cudaDevAttrMaxThreadsPerMultiProcessor / (block_size < 64 ? 64 : block_size), cudaSuccess;
}
template <class Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* blocks, int* block_size, Kernel kernel, size_t = 0, int most = 0) {
  *block_size = most > 0 && most < 1024 ? most : 1024;
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, *block_size, 0);
  return *blocks *= cudaDeviceProp().multiProcessorCount, cudaSuccess;
}

template <class T>
cudaError_t cudaMalloc(T** address, size_t bytes) {
  *address = static_cast<T*>(emulator_malloc(bytes));
  return *address ? cudaSuccess : cudaErrorMemoryAllocation;
}
inline cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return *free = *total = EMULATOR_MEMORY_BYTES, cudaSuccess;
}
inline cudaError_t cudaFree(void* address) { return emulator_free(address), cudaSuccess; }
inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t = nullptr) {
  return emulator_cuda_memset(to, byte, bytes), cudaSuccess;
}
inline cudaError_t cudaMemset(void* to, int byte, size_t bytes) { return cudaMemsetAsync(to, byte, bytes); }
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t = nullptr) {
  return emulator_cuda_memcpy(to, from, bytes), cudaSuccess;
}
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, bytes, kind);
}
template <class T>
cudaError_t cudaMemcpyToSymbol(T& symbol, const void* from, size_t bytes, size_t offset = 0,
                               cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
  if (offset + bytes > sizeof symbol) return cudaErrorInvalidValue;
  return cudaMemcpy((char*)&symbol + offset, from, bytes, kind);
}
