// Kernels that are right by the CUDA programming guide, each in a style that a checker could take for a mistake.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

using i64 = int64_t;
constexpr unsigned ALL = 0xffffffffu;

#define THREAD (i64(blockIdx.x) * blockDim.x + threadIdx.x)
#define GRID_LOOP(i, n) for (i64 i = THREAD; i < (n); i += i64(gridDim.x) * blockDim.x)
#define BLOCK_LOOP(i, n) for (i64 i = threadIdx.x; i < (n); i += blockDim.x)
#define FLOAT4(value) (reinterpret_cast<float4*>(&(value))[0])

__device__ inline float leak(float v) { return v > 0 ? v : 0.25f * v; }

__device__ inline float warp_sum(float v) {
  for (int by = 16; by; by >>= 1) v += __shfl_xor_sync(ALL, v, by);
  return v;
}

// ---- Elementwise: (x, y, n)

__device__ void leak4(const float4& in, float4& out) { out = {leak(in.x), leak(in.y), leak(in.z), leak(in.w)}; }

// Vectors in global memory are passed by reference.
__global__ void by_reference(const float* x, float* y, i64 n) {
  GRID_LOOP(i, n / 4) leak4(reinterpret_cast<const float4*>(x)[i], reinterpret_cast<float4*>(y)[i]);
  if (THREAD < n % 4) y[n - 1 - THREAD] = leak(x[n - 1 - THREAD]);
}

// The last vector reaches past the tensor, but only its members inside are touched.
__global__ void by_member(const float4* x, float4* y, i64 n) {
  const i64 i = THREAD, left = n - 4 * i;
  if (left > 0) y[i].x = leak(x[i].x);
  if (left > 1) y[i].y = leak(x[i].y);
  if (left > 2) y[i].z = leak(x[i].z);
  if (left > 3) y[i].w = leak(x[i].w);
}

// A local array is filled as a vector, through a macro.
__global__ void array_as_vector(float* x, float* y, i64 n) {
  __align__(16) float v[4];
  const i64 i = 4 * THREAD;
  if (i + 4 <= n) {
    FLOAT4(v[0]) = FLOAT4(x[i]);
    for (float& one : v) one = leak(one);
    FLOAT4(y[i]) = FLOAT4(v[0]);
  } else {
    for (i64 j = i; j < n; ++j) y[j] = leak(x[j]);
  }
}

template <class T, int N> struct alignas(sizeof(T) * N) Aligned { T at[N]; };

// A vector type of its own, whose array is filled before the whole is stored.
__global__ void aligned_struct(const float* __restrict__ x, float* __restrict__ y, i64 n) {
  using Four = Aligned<float, 4>;
  GRID_LOOP(i, n / 4) {
    Four in = reinterpret_cast<const Four*>(x)[i], out;
#pragma unroll
    for (int k = 0; k < 4; ++k) out.at[k] = leak(in.at[k]);
    reinterpret_cast<Four*>(y)[i] = out;
  }
  GRID_LOOP(i, n % 4) y[n / 4 * 4 + i] = leak(x[n / 4 * 4 + i]);
}

// Takes any offset: scalars up to the first aligned address, and then vector loads beside scalar stores.
__global__ void peeled_head(const float* x, float* y, i64 n) {
  const i64 head = min(n, i64(-reinterpret_cast<uintptr_t>(x) % 16 / 4)), vectors = (n - head) / 4;
  GRID_LOOP(i, vectors) {
    const float4 v = __ldg(reinterpret_cast<const float4*>(x + head) + i);
    float* out = y + head + 4 * i;
    *out++ = leak(v.x), *out++ = leak(v.y), *out++ = leak(v.z), *out = leak(v.w);
  }
  GRID_LOOP(i, n - 4 * vectors) y[i < head ? i : i + 4 * vectors] = leak(x[i < head ? i : i + 4 * vectors]);
}

// Pointers walk backwards, and negative indices go from the end of a tensor and of a local array.
__global__ void walking_back(const float* x, float* y, i64 n) {
  const i64 first = min(4 * THREAD, n), last = min(first + 4, n);
  float kept[4], *top = kept;
  for (const float* p = x + last; p != x + first;) *top++ = leak(*--p);
  for (i64 i = first; top != kept; --top, ++i) (y + n)[i - n] = top[-1];
}

// A loop made of goto, and a switch that falls through.
__global__ void with_goto(const float* x, float* y, i64 n) {
  i64 i = 3 * THREAD;
again:
  if (i >= n) goto done;
  switch (min(n - i, i64(3))) {
    case 3: y[i + 2] = leak(x[i + 2]); [[fallthrough]];
    case 2: y[i + 1] = leak(x[i + 1]); [[fallthrough]];
    default: y[i] = leak(x[i]);
  }
  i += 3 * i64(gridDim.x) * blockDim.x;
  goto again;
done:;
}

// Spare threads redo the last element with a clamped load, and only the store is guarded.
__global__ void clamped_load(const float* x, float* y, i64 n) {
  if (n == 0) return;
  const auto apply = [=](auto function) { return function(x[min(THREAD, n - 1)]); };
  const float v = apply([](float one) { return leak(one); });
  if (THREAD < n) y[THREAD] = v;
}

// GELU by the polynomial 7.1.26 of Abramowitz and Stegun, with fast intrinsics.
__global__ void polynomial_gelu(const float* x, float* y, i64 n) {
  static constexpr float terms[] = {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
  GRID_LOOP(i, n) {
    const float z = fabsf(x[i]) * 0.70710678f, t = __fdividef(1, fmaf(0.3275911f, z, 1));
    float p = 0;
    for (float term : terms) p = (p + term) * t;
    y[i] = 0.5f * x[i] * (1 + copysignf(1 - p * __expf(-z * z), x[i]));
  }
}

// The arithmetic is in half2, so each step rounds.
__global__ void half_pairs(const __half* x, __half* y, i64 n) {
  const __half2 one = __float2half2_rn(1);
  GRID_LOOP(i, n / 2) {
    const __half2 v = reinterpret_cast<const __half2*>(x)[i];
    reinterpret_cast<__half2*>(y)[i] = __hmul2(v, __hfma2(v, v, one));
  }
  if (THREAD == 0 && n % 2) y[n - 1] = __hmul(x[n - 1], __hfma(x[n - 1], x[n - 1], __low2half(one)));
}

// Eight bfloat16 travel as a uint4, and are changed through a pointer into that local.
__global__ void bfloat16_in_words(const __nv_bfloat16* x, __nv_bfloat16* y, i64 n) {
  GRID_LOOP(i, n / 8) {
    uint4 words = reinterpret_cast<const uint4*>(x)[i];
    auto* pairs = reinterpret_cast<__nv_bfloat162*>(&words);
    for (int k = 0; k < 4; ++k) {
      const float2 v = __bfloat1622float2(pairs[k]);
      pairs[k] = __floats2bfloat162_rn(leak(v.x), leak(v.y));
    }
    reinterpret_cast<uint4*>(y)[i] = words;
  }
  GRID_LOOP(i, n % 8) y[n - 1 - i] = __float2bfloat16(leak(__bfloat162float(x[n - 1 - i])));
}

// Reads where the tensor lies, by two strides.
__global__ void by_strides(const float* memory, float* y, i64 n, i64 width, i64 row_step, i64 step) {
  GRID_LOOP(i, n) y[i] = leak(memory[i / width * row_step + i % width * step]);
}

// A forward kernel, and a backward one that works from the input.
__global__ void swish(const float* x, float* y, i64 n) { GRID_LOOP(i, n) y[i] = x[i] / (1 + __expf(-x[i])); }
__global__ void swish_backward(const float* grad, const float* x, float* out, i64 n) {
  GRID_LOOP(i, n) {
    const float s = __frcp_rn(1 + __expf(-x[i]));
    out[i] = grad[i] * s * (1 + x[i] * (1 - s));
  }
}

// ---- Rows: (x, y, rows, width)

// Eight lanes for each row, with the mask of just those; the groups without a row leave.
__global__ void eight_lanes(const float* x, float* y, i64 rows, i64 width) {
  const i64 row = THREAD / 8;
  if (row >= rows) return;
  const unsigned mask = 0xffu << (threadIdx.x & 24);
  float sum = 0;
  for (i64 c = threadIdx.x % 8; c < width; c += 8) sum += x[row * width + c];
  for (int by = 4; by; by /= 2) sum += __shfl_down_sync(mask, sum, by, 8);
  if (threadIdx.x % 8 == 0) y[row] = sum;
}

// The mask comes from a ballot, and each lane names a source inside it.
__global__ void ballot_mask(const float* x, float* y, i64 rows, i64 width) {
  const unsigned mask = __ballot_sync(ALL, threadIdx.x < width);
  if (threadIdx.x >= width) return;
  float sum = 0;
  BLOCK_LOOP(c, width) sum += x[blockIdx.x * width + c];
  for (int by = 16; by; by /= 2) {
    const float other = __shfl_sync(mask, sum, min(int(threadIdx.x) + by, __popc(mask) - 1));
    if (threadIdx.x + by < __popc(mask)) sum += other;
  }
  if (threadIdx.x == 0) y[blockIdx.x] = sum;
}

// The two halves of a warp meet in shuffles on different lines, as compute capability 7.0 allows.
__global__ void shuffles_in_branches(const float* x, float* y, i64 rows, i64 width) {
  float sum = 0;
  BLOCK_LOOP(c, width) sum += x[blockIdx.x * width + c];
  if (threadIdx.x < 16) {
    sum += __shfl_xor_sync(ALL, sum, 16);
    for (int by = 8; by; by /= 2) sum += __shfl_xor_sync(0xffff, sum, by);
  } else {
    __shfl_xor_sync(ALL, sum, 16);
  }
  if (threadIdx.x == 0) y[blockIdx.x] = sum;
}

// A broadcast of a variable that only lane 0 has set, as in the programming guide.
__global__ void unset_broadcast(const float* x, float* y, i64 rows, i64 width) {
  float first;
  if (threadIdx.x == 0 && width) first = x[blockIdx.x * width];
  first = __shfl_sync(ALL, first, 0);
  BLOCK_LOOP(c, width) y[blockIdx.x * width + c] = x[blockIdx.x * width + c] - first;
}

// Counts with ballots and with a barrier's vote, into integers.
__global__ void count_by_votes(const float* x, i64* y, i64 rows, i64 width) {
  i64 twice = 0;
  for (i64 c = threadIdx.x; __any_sync(ALL, c < width); c += 32) {
    const bool is_positive = c < width && x[blockIdx.x * width + c] > 0;
    twice += __popc(__ballot_sync(ALL, is_positive)) + __syncthreads_count(is_positive);
  }
  if (threadIdx.x == 31) y[blockIdx.x] = twice / 2;
}

// The last warp goes on in shared memory with __syncwarp alone, under masks that shrink.
__global__ void warp_synchronous(const float* x, float* y, i64 rows, i64 width) {
  __shared__ float parts[64];
  const int t = threadIdx.x;
  parts[t] = 0;
  BLOCK_LOOP(c, width) parts[t] += x[blockIdx.x * width + c];
  __syncthreads();
  for (int half = 32; t < half; half /= 2) {
    parts[t] += parts[t + half];
    __syncwarp(ALL >> (32 - half));
  }
  if (t == 0) y[blockIdx.x] = *parts;
}

// Half of the threads return in each round of a loop of barriers.
__global__ void returns_in_the_loop(const float* x, float* y, i64 rows, i64 width) {
  __shared__ float parts[64];
  float sum = 0;
  BLOCK_LOOP(c, width) sum += x[blockIdx.x * width + c];
  for (int half = 32; half; half /= 2) {
    if (threadIdx.x >= half) {
      parts[threadIdx.x] = sum;
      return;
    }
    __syncthreads();
    sum += parts[threadIdx.x + half];
  }
  y[blockIdx.x] = sum;
}

// The barrier of a loop stands above its return, and is left out of the first round.
__global__ void returns_below_the_barrier(const float* x, float* y, i64 rows, i64 width) {
  __shared__ float parts[32];
  parts[threadIdx.x] = 0;
  BLOCK_LOOP(c, width) parts[threadIdx.x] += x[blockIdx.x * width + c];
  for (int alive = 32; alive; alive /= 2) {
    if (alive < 32) {
      __syncthreads();
      parts[threadIdx.x] += parts[threadIdx.x + alive];
    }
    if (alive > 1 && threadIdx.x >= alive / 2) return;
  }
  y[blockIdx.x] = parts[0];
}

__device__ void hand_over(float* parts, float sum) { parts[threadIdx.x] = sum; }

// Threads leave ahead of a barrier by `return helper();`.
__global__ void returns_a_call(const float* x, float* y, i64 rows, i64 width) {
  __shared__ float parts[32];
  float sum = 0;
  BLOCK_LOOP(c, width) sum += x[blockIdx.x * width + c];
  if (threadIdx.x) return hand_over(parts, sum);
  __syncthreads();
  for (int k = 1; k < 32; ++k) sum += parts[k];
  y[blockIdx.x] = sum;
}

template <int Half> __device__ __noinline__ void fold(float* parts) {
  __syncthreads();
  if constexpr (Half > 0) {
    if (threadIdx.x < Half) parts[threadIdx.x] += parts[threadIdx.x + Half];
    fold<Half / 2>(parts);
  }
}
template <class Term> __device__ __noinline__ float block_sum(i64 width, Term term) {
  static __shared__ float parts[32];
  if (width == 1) return term(0);
  __syncthreads();
  parts[threadIdx.x] = 0;
  BLOCK_LOOP(c, width) parts[threadIdx.x] += term(c);
  fold<16>(parts);
  return parts[0];
}

// Barriers and shared memory in recursive templates that are not inlined, take lambdas and may return early.
__global__ void nested_helpers(const float* x, float* y, i64 rows, i64 width) {
  x += blockIdx.x * width, y += blockIdx.x * width;
  const float mean = block_sum(width, [&](i64 c) { return x[c]; }) / width;
  const float variance = block_sum(width, [&](i64 c) { return (x[c] - mean) * (x[c] - mean); }) / width;
  BLOCK_LOOP(c, width) y[c] = (x[c] - mean) * rsqrtf(variance + 1e-5f);
}

__device__ __noinline__ void sum_by_the_first_eight(const float* x, float* y, i64 width) {
  __shared__ float parts[8];
  if (threadIdx.x >= 8) return;
  parts[threadIdx.x] = 0;
  for (i64 c = threadIdx.x; c < width; c += 8) parts[threadIdx.x] += x[c];
  __syncthreads();
  if (threadIdx.x) return;
  for (int k = 1; k < 8; ++k) parts[0] += parts[k];
  *y = parts[0];
}

// Threads return from a helper ahead of its barrier, and the kernel has nothing left for them to do.
__global__ void returns_from_a_helper(const float* x, float* y, i64 rows, i64 width) {
  sum_by_the_first_eight(x + blockIdx.x * width, y + blockIdx.x, width);
}

// Layer norm by Welford's update, merged across lanes of which some have seen nothing.
__global__ void welford(const float* x, float* y, i64 rows, i64 width) {
  x += blockIdx.x * width, y += blockIdx.x * width;
  float count = 0, mean = 0, squares = 0;
  BLOCK_LOOP(c, width) {
    const float step = x[c] - mean;
    mean += step / ++count;
    squares += step * (x[c] - mean);
  }
  for (int by = 16; by; by /= 2) {
    const float more = __shfl_xor_sync(ALL, count, by), step = __shfl_xor_sync(ALL, mean, by) - mean;
    const float share = more ? more / (count + more) : 0;
    squares += __shfl_xor_sync(ALL, squares, by) + step * step * count * share;
    mean += step * share, count += more;
  }
  BLOCK_LOOP(c, width) y[c] = (x[c] - mean) * rsqrtf(squares / width + 1e-5f);
}

// Softmax with a running maximum, and a backward kernel that works from the result.
__global__ void online_softmax(const float* x, float* y, i64 rows, i64 width) {
  x += blockIdx.x * width, y += blockIdx.x * width;
  float top = -3.402823466e38f, sum = 0;
  const auto merge = [&](float other, float its_sum) {
    const float higher = fmaxf(top, other);
    sum = sum * __expf(top - higher) + its_sum * __expf(other - higher), top = higher;
  };
  BLOCK_LOOP(c, width) merge(x[c], 1);
  for (int by = 16; by; by /= 2) merge(__shfl_xor_sync(ALL, top, by), __shfl_xor_sync(ALL, sum, by));
  BLOCK_LOOP(c, width) y[c] = __expf(x[c] - top) / sum;
}
__global__ void softmax_backward(const float* grad, const float* y, float* out, i64 rows, i64 width) {
  const i64 start = blockIdx.x * width;
  float dot = 0;
  BLOCK_LOOP(c, width) dot += grad[start + c] * y[start + c];
  dot = warp_sum(dot);
  BLOCK_LOOP(c, width) out[start + c] = y[start + c] * (grad[start + c] - dot);
}

// Softmax as exp(x - logsumexp), as attention recomputes it: a row adds up to 1 only within a few roundings.
__global__ void softmax_by_logsumexp(const float* x, float* y, i64 rows, i64 width) {
  x += blockIdx.x * width, y += blockIdx.x * width;
  float top = -INFINITY, sum = 0;
  BLOCK_LOOP(c, width) top = fmaxf(top, x[c]);
  for (int by = 16; by; by /= 2) top = fmaxf(top, __shfl_xor_sync(ALL, top, by));
  BLOCK_LOOP(c, width) sum += expf(x[c] - top);
  const float logsumexp = top + logf(warp_sum(sum));
  BLOCK_LOOP(c, width) y[c] = expf(x[c] - logsumexp);
}

// One thread adds up a whole row of squares, one after another, in float32.
__global__ void sequential_norm(const float* x, float* y, i64 rows, i64 width) {
  GRID_LOOP(row, rows) {
    float sum = 0;
    for (i64 c = 0; c < width; ++c) sum += x[row * width + c] * x[row * width + c];
    for (i64 c = 0; c < width; ++c) y[row * width + c] = x[row * width + c] * rsqrtf(sum / width + 1e-5f);
  }
}

// Softmax by one thread a row, in three passes, with the result as its scratch space.
__global__ void sequential_softmax(const float* x, float* y, i64 rows, i64 width) {
  GRID_LOOP(row, rows) {
    float top = -INFINITY, sum = 0;
    for (i64 c = row * width; c < (row + 1) * width; ++c) top = fmaxf(top, x[c]);
    for (i64 c = row * width; c < (row + 1) * width; ++c) sum += y[c] = expf(x[c] - top);
    for (i64 c = row * width; c < (row + 1) * width; ++c) y[c] /= sum;
  }
}

// Kahan's compensated sum.
__global__ void kahan(const float* x, float* y, i64 rows, i64 width) {
  GRID_LOOP(row, rows) {
    float sum = 0, lost = 0;
    for (const float *p = x + row * width, *end = p + width; p < end; ++p) {
      const float term = *p - lost, next = __fadd_rn(sum, term);
      lost = (next - sum) - term, sum = next;
    }
    y[row] = sum;
  }
}

// A running sum in float32, each of whose steps is a result.
__global__ void sequential_scan(const float* x, float* y, i64 rows, i64 width) {
  GRID_LOOP(row, rows) {
    for (i64 c = row * width; c < (row + 1) * width; ++c) y[c] = x[c] + (c > row * width ? y[c - 1] : 0);
  }
}

// Hillis and Steele's scan between two buffers, with one barrier a round.
__global__ void double_buffered_scan(const float* x, float* y, i64 rows, i64 width) {
  __shared__ float buffers[2][32];
  const int t = threadIdx.x;
  float carry = 0;
  for (i64 c = t, side = 0; c - t < width; c += 32, side ^= 1) {
    buffers[side][t] = c < width ? x[blockIdx.x * width + c] : 0;
    __syncthreads();
    for (int by = 1; by < 32; by *= 2, side ^= 1) {
      buffers[!side][t] = buffers[side][t] + (t >= by ? buffers[side][t - by] : 0);
      __syncthreads();
    }
    if (c < width) y[blockIdx.x * width + c] = carry + buffers[side][t];
    carry += buffers[side][31];
  }
}

// A bitonic sort in dynamic shared memory, padded with infinities, for widths up to 64.
__global__ void bitonic(const float* x, float* y, i64 rows, i64 width) {
  extern __shared__ float keys[];
  const int t = threadIdx.x;
  keys[t] = t < width ? x[blockIdx.x * width + t] : INFINITY;
  for (int k = 2; k < 2 * width; k *= 2) {
    for (int j = k / 2; j; j /= 2) {
      __syncthreads();
      if ((t ^ j) < t) continue;
      const float a = keys[t], b = keys[t ^ j];
      if ((a > b) == !(t & k)) keys[t] = b, keys[t ^ j] = a;
    }
  }
  __syncthreads();
  if (t < width) y[blockIdx.x * width + t] = keys[t];
}

// Value and index share a 64-bit key for one shared atomicMax; the first of equal values wins.
__global__ void packed_argmax(const float* x, i64* y, i64 rows, i64 width) {
  __shared__ unsigned long long best;
  if (threadIdx.x == 0) best = 0;
  __syncthreads();
  BLOCK_LOOP(c, width) {
    const unsigned bits = __float_as_uint(x[blockIdx.x * width + c] + 0.0f);
    atomicMax(&best, (unsigned long long)(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~unsigned(c));
  }
  __syncthreads();
  if (threadIdx.x == 0) y[blockIdx.x] = ~unsigned(best);
}

// One warp hands tiles to another through a volatile flag and block fences, and waits to get the tile back.
__global__ void producer_and_consumer(const float* x, float* y, i64 rows, i64 width) {
  __shared__ float tile[32];
  __shared__ volatile int turn;
  const int lane = threadIdx.x % 32, role = threadIdx.x / 32;
  if (threadIdx.x == 0) turn = 1;
  __syncthreads();
  for (i64 c = lane; c - lane < width; c += 32) {
    while (turn != role) {}
    __threadfence_block();
    if (c < width && role == 1) tile[lane] = x[blockIdx.x * width + c];
    if (c < width && role == 0) y[blockIdx.x * width + c] = leak(tile[lane]);
    __threadfence_block();
    __syncwarp();
    if (lane == 0) turn = !role;
    __syncwarp();
  }
}

// A ring of four places between two warps, each of which waits on a condition of two volatile counters.
__global__ void ring_buffer(const float* x, float* y, i64 rows, i64 width) {
  __shared__ float ring[4];
  __shared__ volatile unsigned head, tail;
  if (threadIdx.x == 0) head = 0, tail = 0;
  __syncthreads();
  if (threadIdx.x % 32) return;
  const bool produces = threadIdx.x == 0;
  for (i64 c = 0; c < width; ++c) {
    while (head - tail == (produces ? 4 : 0)) {}
    __threadfence_block();
    if (produces) ring[c % 4] = x[blockIdx.x * width + c];
    else y[blockIdx.x * width + c] = leak(ring[c % 4]);
    __threadfence_block();
    (produces ? head : tail) = c + 1;
  }
}

// The lanes of one warp contend for a lock in shared memory.
__global__ void shared_lock(const float* x, float* y, i64 rows, i64 width) {
  __shared__ int lock;
  __shared__ float total;
  if (threadIdx.x == 0) lock = 0, total = 0;
  float sum = 0;
  BLOCK_LOOP(c, width) sum += x[blockIdx.x * width + c];
  __syncthreads();
  while (atomicExch(&lock, 1)) {}
  __threadfence_block();
  total += sum;
  __threadfence_block();
  atomicExch(&lock, 0);
  __syncthreads();
  if (threadIdx.x == 0) y[blockIdx.x] = total;
}

// A whole row in registers, so the width must be 128.
__global__ void __launch_bounds__(32) one_width(const float4* x, float4* y, i64 rows, i64 width) {
  const auto [a, b, c, d] = x[THREAD];
  const float scale = rsqrtf(warp_sum(a * a + b * b + c * c + d * d) / 128 + 1e-5f);
  y[THREAD] = make_float4(a * scale, b * scale, c * scale, d * scale);
}

// Rows of vectors with no tail, so the width must be a multiple of 4.
__global__ void whole_vectors(const float4* x, float* y, i64 rows, i64 width) {
  float sum = 0;
  BLOCK_LOOP(c, width / 4) {
    const float4 v = x[blockIdx.x * width / 4 + c];
    for (int k = 0; k < 4; ++k) sum += reinterpret_cast<const float*>(&v)[k];
  }
  if (sum = warp_sum(sum); threadIdx.x == 0) y[blockIdx.x] = sum;
}

// ---- Whole tensors, with warps for blocks: (x, y, parts, flags, n). All but x start as zeros.

__device__ float share_of_the_sum(const float* x, i64 n) {
  float sum = 0;
  GRID_LOOP(i, n) sum += x[i];
  return warp_sum(sum);
}

// Every element is added by an atomic of its own.
__global__ void atomic_sum(const float* x, float* y, float*, unsigned*, i64 n) { GRID_LOOP(i, n) atomicAdd(y, x[i]); }

// The same for terms of one sign, whose roundings do not cancel.
__global__ void atomic_squares(const float* x, float* y, float*, unsigned*, i64 n) {
  GRID_LOOP(i, n) atomicAdd(y, x[i] * x[i]);
}

// A maximum by an atomicCAS loop, which starts from a plain read and may leave without writing.
__global__ void cas_maximum(const float* x, float* y, float*, unsigned*, i64 n) {
  int* address = reinterpret_cast<int*>(y);
  GRID_LOOP(i, n) {
    for (int old = *address, assumed; __int_as_float(old) < fabsf(x[i]);) {
      old = atomicCAS(address, assumed = old, __float_as_int(fabsf(x[i])));
      if (old == assumed) break;
    }
  }
}

// A spin lock in global memory around a plain update.
__global__ void spin_lock(const float* x, volatile float* y, float*, unsigned* lock, i64 n) {
  const float sum = share_of_the_sum(x, n);
  if (threadIdx.x) return;
  while (atomicCAS(lock, 0u, 1u)) {}
  __threadfence();
  *y = *y + sum;
  __threadfence();
  atomicExch(lock, 0u);
}

__device__ unsigned blocks_done = 0;

// The programming guide's own last block, with a __device__ counter that it resets by a plain write.
__global__ void last_block(const float* x, float* y, volatile float* parts, unsigned*, i64 n) {
  __shared__ bool is_last;
  float sum = share_of_the_sum(x, n);
  if (threadIdx.x == 0) {
    parts[blockIdx.x] = sum;
    __threadfence();
    is_last = atomicInc(&blocks_done, gridDim.x) == gridDim.x - 1;
  }
  __syncthreads();
  if (!is_last) return;
  sum = 0;
  BLOCK_LOOP(b, gridDim.x) sum += parts[b];
  if (sum = warp_sum(sum); threadIdx.x == 0) *y = sum, blocks_done = 0;
}

// Whether this block is the last of `count` to come. One thread fences for all, as in a grid-wide barrier.
__device__ bool comes_last(unsigned* counter, unsigned count) {
  bool is_last = false;
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    is_last = atomicAdd(counter, 1u) == count - 1;
    __threadfence();
  }
  return __syncthreads_or(is_last);
}

// The last of each four blocks adds up those, and the last of these all. The writer is not the thread that fences.
__global__ void two_levels(const float* x, float* y, float* parts, unsigned* counters, i64 n) {
  const unsigned group = blockIdx.x / 4, groups = (gridDim.x + 3) / 4, members = min(4u, gridDim.x - 4 * group);
  float sum = share_of_the_sum(x, n);
  if (threadIdx.x == 7) parts[blockIdx.x] = sum;
  if (!comes_last(counters + 1 + group, members)) return;
  sum = warp_sum(threadIdx.x < members ? parts[4 * group + threadIdx.x] : 0);
  if (threadIdx.x == 9) parts[gridDim.x + group] = sum;
  if (!comes_last(counters, groups)) return;
  sum = 0;
  BLOCK_LOOP(g, groups) sum += parts[gridDim.x + g];
  if (sum = warp_sum(sum); threadIdx.x == 0) *y = sum;
}

// Every thread writes a part and fences, and then one takes the ticket.
__global__ void all_fence(const float* x, float* y, float* parts, unsigned* counter, i64 n) {
  __shared__ unsigned ticket;
  GRID_LOOP(i, n) parts[THREAD] += x[i];
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) ticket = atomicAdd(counter, 1u);
  __syncthreads();
  if (ticket != gridDim.x - 1) return;
  __threadfence();
  float sum = 0;
  BLOCK_LOOP(i, gridDim.x * 32) sum += __ldcg(parts + i);
  if (sum = warp_sum(sum); threadIdx.x == 0) *y = sum;
}

// Blocks take tickets, and each waits for the one before it, which is sure to be running.
__global__ void chained_blocks(const float* x, float* y, float* parts, unsigned* flags, i64 n) {
  float sum = share_of_the_sum(x, n);
  if (threadIdx.x) return;
  const unsigned ticket = atomicAdd(flags, 1u);
  volatile unsigned* is_ready = flags + 1;
  if (ticket) {
    while (!is_ready[ticket - 1]) {}
    __threadfence();
    sum += parts[ticket - 1];
  }
  (ticket == gridDim.x - 1 ? *y : parts[ticket]) = sum;
  __threadfence();
  is_ready[ticket] = 1;
}

// Such a chain with the sum and its flag in one volatile word, which needs no fence, as in a scan with look-back.
__global__ void flag_in_the_word(const float* x, float* y, volatile uint64_t* words, unsigned* counter, i64 n) {
  float sum = share_of_the_sum(x, n);
  if (threadIdx.x) return;
  const unsigned ticket = atomicAdd(counter, 1u);
  uint64_t word = 0;
  while (ticket && !(word >> 32)) word = words[ticket - 1];
  sum += __uint_as_float(unsigned(word));
  words[ticket] = uint64_t(1) << 32 | __float_as_uint(sum);
  if (ticket == gridDim.x - 1) *y = sum;
}

// ---- Matrices, in blocks of 8 x 8 threads

// The tile is padded, written by two indices and read through a flat pointer.
__global__ void padded_transpose(const float* x, float* y, i64 rows, i64 width) {
  __shared__ float tile[8][9];
  const i64 across = (width + 7) / 8, top = blockIdx.x / across * 8, left = blockIdx.x % across * 8;
  const int tx = threadIdx.x, ty = threadIdx.y;
  if (top + ty < rows && left + tx < width) tile[ty][tx] = x[(top + ty) * width + left + tx];
  __syncthreads();
  if (left + ty < width && top + tx < rows) y[(left + ty) * rows + top + tx] = (&tile[0][0])[tx * 9 + ty];
}

// The next tiles are fetched while these are used, with one barrier a step; a tile's row is read as vectors.
__global__ void prefetching_product(const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ __align__(16) float as[2][8][8], bs[2][8][9];
  const int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * 8 + ty, column = blockIdx.x * 8 + tx;
  const auto fetch = [&](int side, int from) {
    as[side][ty][tx] = row < m && from + tx < k ? a[i64(row) * k + from + tx] : 0;
    bs[side][ty][tx] = column < n && from + ty < k ? b[i64(from + ty) * n + column] : 0;
  };
  float sum = 0;
  fetch(0, 0);
  for (int from = 0, side = 0; from < k; from += 8, side ^= 1) {
    __syncthreads();
    fetch(side ^ 1, from + 8);
    __align__(16) float mine[2][4];
    for (int j = 0; j < 2; ++j) FLOAT4(mine[j]) = FLOAT4(as[side][ty][4 * j]);
    for (int j = 0; j < 8; ++j) sum += mine[j / 4][j % 4] * bs[side][j][tx];
  }
  if (row < m && column < n) c[i64(row) * n + column] = sum;
}

// Layers of the grid split the inner length, and add to zeros with atomics.
__global__ void split_k(const float* a, const float* b, float* c, int m, int n, int k) {
  const i64 row = blockIdx.y * 8 + threadIdx.y, column = blockIdx.x * 8 + threadIdx.x;
  if (row >= m || column >= n) return;
  float sum = 0;
  for (i64 j = blockIdx.z; j < k; j += gridDim.z) sum = fmaf(a[row * k + j], b[j * n + column], sum);
  atomicAdd(&c[row * n + column], sum);
}

// ---- Windows

// A pointer into the middle of a shared tile, so that its halo has negative indices.
__global__ void halo_stencil(const float* x, float* y, i64 rows, i64 width) {
  __shared__ float storage[34];
  float* tile = storage + 1;
  x += blockIdx.x * width, y += blockIdx.x * width;
  for (i64 start = 0; start < width; start += 32) {
    for (int j = int(threadIdx.x) - 1; j <= 32; j += 32) tile[j] = uint64_t(start + j) < width ? x[start + j] : 0;
    __syncthreads();
    const int t = threadIdx.x;
    if (start + t < width) y[start + t] = tile[t - 1] - 2 * tile[t] + tile[t + 1];
    __syncthreads();
  }
}

// A direct convolution with padding 1, for any size of filter.
__global__ void convolution(const float* x, const float* w, float* y, i64 n, int channels, int height, int width,
                            int filters, int tall, int wide) {
  const int down = height + 3 - tall, across = width + 3 - wide;
  GRID_LOOP(i, n) {
    const i64 left = i % across - 1, top = i / across % down - 1, plane = i / across / down;
    const float* weight = w + plane % filters * channels * tall * wide;
    float sum = 0;
    for (i64 c = plane / filters * channels, end = c + channels; c < end; ++c)
      for (i64 r = top; r < top + tall; ++r)
        for (i64 s = left; s < left + wide; ++s, ++weight)
          if (uint64_t(r) < height && uint64_t(s) < width) sum += *weight * x[(c * height + r) * width + s];
    y[i] = sum;
  }
}

// Pooling by 2 x 2, which never reads an odd last row or column.
__global__ void max_pool(const float* x, float* y, i64 n, i64 height, i64 width) {
  GRID_LOOP(i, n) {
    const i64 row = i / (width / 2), plane = row / (height / 2);
    const float* p = x + (plane * height + row % (height / 2) * 2) * width + i % (width / 2) * 2;
    y[i] = fmaxf(fmaxf(p[0], p[1]), fmaxf(p[width], p[width + 1]));
  }
}

// ---- Integer inputs

// Sixteen bins in shared memory, added to the result by atomics.
__global__ void histogram(const i64* values, unsigned long long* bins, i64 n) {
  __shared__ unsigned mine[16];
  BLOCK_LOOP(b, 16) mine[b] = 0;
  __syncthreads();
  GRID_LOOP(i, n) atomicAdd(mine + (values[i] & 15), 1u);
  __syncthreads();
  BLOCK_LOOP(b, 16) if (mine[b]) atomicAdd(bins + b, (unsigned long long)mine[b]);
}

// A lookup that trusts its indices, and a backward kernel in which repeated ones collide.
__global__ void embedding(const i64* ids, const float* table, float* y, i64 n, i64 width) {
  GRID_LOOP(i, n) y[i] = table[ids[i / width] * width + i % width];
}
__global__ void embedding_backward(const i64* ids, const float* grad, float* out, i64 n, i64 width) {
  GRID_LOOP(i, n) atomicAdd(out + ids[i / width] * width + i % width, grad[i]);
}

// The loss of each row, as a difference of large numbers; the label -100 is ignored.
__global__ void cross_entropy(const float* x, const i64* labels, float* y, i64 width) {
  const i64 label = labels[blockIdx.x];
  x += blockIdx.x * width;
  float top = -INFINITY, sum = 0;
  BLOCK_LOOP(c, width) top = fmaxf(top, x[c]);
  for (int by = 16; by; by /= 2) top = fmaxf(top, __shfl_xor_sync(ALL, top, by));
  BLOCK_LOOP(c, width) sum += expf(x[c] - top);
  sum = warp_sum(sum);
  if (threadIdx.x == 0) y[blockIdx.x] = label == -100 ? 0 : top + logf(sum) - x[label];
}

// Sums between offsets, which must rise and stay inside the values; a segment may be empty.
__global__ void segment_sums(const float* values, const i64* offsets, float* y, i64 segments) {
  GRID_LOOP(s, segments) {
    float sum = 0;
    for (i64 i = offsets[s]; i != offsets[s + 1]; ++i) sum += values[i];
    y[s] = sum;
  }
}
