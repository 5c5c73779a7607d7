// Functions that are one line of PTX, the GPU's assembly, each with a plain version for older cards and the emulator.
#pragma once

#include <cfloat>
#include <cmath>

#include "../packs.cuh"

namespace actlab {

// Approximations. "ftz" flushes numbers below 2^-126 to zero, and the plain versions do the same.
__device__ inline float flush_to_zero(float x) { return fabsf(x) < FLT_MIN ? 0.0f * x : x; }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 750

__device__ inline float exp2_approx(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float reciprocal_approx(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float log2_approx(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Within 2 ulp over the whole range, and with no branch.
__device__ inline float divide_approx(float x, float y) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

// About 11 bits are guaranteed: enough for a 16-bit result, not for float32.
__device__ inline float tanh_approx(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// No instruction, but the compiler must take it for a new value.
__device__ inline void hide_value(uint32_t& word) { asm volatile("" : "+r"(word)); }

#else

__device__ inline float exp2_approx(float x) { return flush_to_zero(exp2f(x)); }
__device__ inline float reciprocal_approx(float x) { return flush_to_zero(1.0f / x); }
__device__ inline float log2_approx(float x) { return log2f(flush_to_zero(x)); }
__device__ inline float divide_approx(float x, float y) { return x / y; }
__device__ inline float tanh_approx(float x) { return tanhf(x); }
__device__ inline void hide_value(uint32_t&) {}

#endif

// As fmaxf, but it keeps a NaN, as PyTorch's maximum does.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
__device__ inline float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#else
__device__ inline float max_or_nan(float a, float b) { return a > b || a != a ? a : b; }
#endif

// Ways to have bytes under way while a thread computes. The plain versions wait for them at once.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

// Of memory that the kernel does not write. The L2 also fetches the rest of that 128-byte line.
__device__ inline Pack<float, 4> load_and_prefetch(const float* from) {
  Pack<float, 4> pack;
  asm("ld.global.nc.L2::128B.v4.f32 {%0,%1,%2,%3}, [%4];"
      : "=f"(pack.value[0]), "=f"(pack.value[1]), "=f"(pack.value[2]), "=f"(pack.value[3])
      : "l"(from));
  return pack;
}

// From global to shared memory, through no register.
__device__ inline void start_copy(float* to, const float* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(unsigned(__cvta_generic_to_shared(to))), "l"(from)
               : "memory");
}

__device__ inline void start_copy(uint4* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(unsigned(__cvta_generic_to_shared(to))), "l"(from)
               : "memory");
}

// For this thread's own copies. Those of others are there after a barrier.
__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// These let a thread wait for its earlier copies while later ones are still under way.
__device__ inline void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
__device__ inline void wait_for_earlier_groups() { asm volatile("cp.async.wait_group 1;" ::: "memory"); }

#else

__device__ inline Pack<float, 4> load_and_prefetch(const float* from) { return widen(load_pack<4>(from)); }
__device__ inline void start_copy(float* to, const float* from) { *to = *from; }
__device__ inline void start_copy(uint4* to, const void* from) { *to = *static_cast<const uint4*>(from); }
__device__ inline void wait_for_copies() {}
__device__ inline void end_copy_group() {}
__device__ inline void wait_for_earlier_groups() {}

#endif

// A cluster's blocks run at the same time, and can write to each other's shared memory. Before compute capability 9.0
// a cluster is one block.
constexpr int most_cluster_blocks = 16;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900

// A barrier in two parts: every thread announces itself, and later waits until all have.
__device__ inline void announce_block() { asm volatile("barrier.cluster.arrive.relaxed;"); }
__device__ inline void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
__device__ inline void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// The same variable in another block of the cluster.
template <class T>
__device__ T* in_block(unsigned block, T* address) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(address) : "r"(block));
  return address;
}

// One thread can ask for many aligned packs at once. That takes no register, and nothing waits for it.
__device__ inline void prefetch_into_l2(const void* from, unsigned bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

#else

__device__ inline void announce_block() {}
__device__ inline void wait_for_cluster() {}
__device__ inline void sync_cluster() { __syncthreads(); }
template <class T>
__device__ T* in_block(unsigned, T* address) { return address; }
__device__ inline void prefetch_into_l2(const void*, unsigned) {}

#endif

}  // namespace actlab
