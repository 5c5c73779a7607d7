// What a card lets one kernel have beyond the usual, if it is asked: more shared memory, and clusters.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "instructions.cuh"

namespace actlab {

struct Allowance {
  int shared_bytes = 48 * 1024, cluster_blocks = 1;
};

#ifndef EMULATOR_ARCH

// A launch whose blocks come in clusters.
struct ClusterLaunch : cudaLaunchConfig_t {
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};

  ClusterLaunch(unsigned blocks, dim3 threads, size_t shared_bytes, cudaStream_t stream, unsigned cluster_blocks)
      : cudaLaunchConfig_t{blocks, threads, shared_bytes, stream, &cluster, 1} {
    cluster.val.clusterDim = {cluster_blocks, 1, 1};
  }
};

template <class Kernel>
Allowance ask_for_all(Kernel kernel, int device) {
  Allowance given;
  cudaFuncAttributes built{};
  cudaFuncGetAttributes(&built, kernel);
  cudaDeviceGetAttribute(&given.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  const int dynamic_bytes = given.shared_bytes - built.sharedSizeBytes;
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic_bytes);
  if (built.ptxVersion < 90) return given;  // code for an older card has no clusters, whichever card runs it
  cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  const ClusterLaunch largest(most_cluster_blocks, built.maxThreadsPerBlock, dynamic_bytes, nullptr, 1);
  cudaOccupancyMaxPotentialClusterSize(&given.cluster_blocks, kernel, &largest);
  given.cluster_blocks = std::clamp(given.cluster_blocks, 1, most_cluster_blocks);
  return given;
}

#endif

// On the current device. `shared_bytes` includes the kernel's own __shared__ arrays.
template <class Kernel>
Allowance allowance_for(Kernel kernel) {
#ifdef EMULATOR_ARCH
  return {};
#else
  static std::mutex mutex;
  static std::map<std::pair<Kernel, int>, Allowance> known;
  int device = 0;
  cudaGetDevice(&device);
  const std::lock_guard lock(mutex);
  const auto [place, is_new] = known.try_emplace({kernel, device});
  if (is_new) place->second = ask_for_all(kernel, device);
  return place->second;
#endif
}

}  // namespace actlab
