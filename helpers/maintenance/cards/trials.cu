// Elementwise kernels of many kinds, on which estimates are held against a GPU. trials.py says how each is launched.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

using bfloat16 = __nv_bfloat16;

__device__ inline int64_t index_in_grid() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline int64_t threads_in_grid() { return int64_t(gridDim.x) * blockDim.x; }

// Each makes a kernel out of an expression in v.
#define ONE_EACH(name, T, Real, expression)           \
  __global__ void name(const T* x, T* y, int64_t n) { \
    const int64_t i = index_in_grid();                \
    if (i >= n) return;                               \
    const Real v = Real(x[i]);                        \
    y[i] = T(expression);                             \
  }

#define GRID_STRIDE(name, T, Real, expression)                            \
  __global__ void name(const T* x, T* y, int64_t n) {                     \
    for (int64_t i = index_in_grid(); i < n; i += threads_in_grid()) {    \
      const Real v = Real(x[i]);                                          \
      y[i] = T(expression);                                               \
    }                                                                     \
  }

template <class T, int N>
struct alignas(sizeof(T) * N) Vector {
  T value[N];
};

#define VECTORS(name, T, Real, N, expression)                             \
  __global__ void name(const T* x, T* y, int64_t n) {                     \
    const int64_t i = index_in_grid();                                    \
    if (i >= n / N) return;                                               \
    Vector<T, N> pack = reinterpret_cast<const Vector<T, N>*>(x)[i];      \
    _Pragma("unroll") for (int k = 0; k < N; ++k) {                       \
      const Real v = Real(pack.value[k]);                                 \
      pack.value[k] = T(expression);                                      \
    }                                                                     \
    reinterpret_cast<Vector<T, N>*>(y)[i] = pack;                         \
  }

__device__ inline float relu(float v) { return v < 0 ? 0 : v; }
__device__ inline float swish(float v) { return v / (1 + expf(-v)); }
__device__ inline float gelu(float v) { return 0.5f * v * (1 + erff(v * 0.70710678f)); }
__device__ inline float mish(float v) { return v * tanhf(log1pf(expf(v))); }

__device__ inline float branching(float v) {
  if (v < -1) return sinf(v) * expf(v);
  if (v < 0) return log1pf(v * v) - erff(v);
  if (v < 1) return tanhf(v) / (2 + cosf(v));
  return powf(v, 1.3f);
}

__device__ inline float iterated(float v, int iterations) {
  for (int k = 0; k < iterations; ++k) v = __sinf(v) + 0.1f * v;
  return v;
}

__device__ inline float newton_root(float v) {
  const float target = 1 + 100 * v * v;
  float root = target;
  while (fabsf(root * root - target) > 1e-4f * target) root = 0.5f * (root + target / root);
  return root;
}

ONE_EACH(relu_f32, float, float, relu(v))
ONE_EACH(relu_f16, __half, float, relu(v))
ONE_EACH(relu_f64, double, double, v < 0 ? 0 : v)
ONE_EACH(swish_f32, float, float, swish(v))
ONE_EACH(swish_bf16, bfloat16, float, swish(v))
ONE_EACH(swish_f64, double, double, v / (1 + exp(-v)))
ONE_EACH(gelu_f32, float, float, gelu(v))
ONE_EACH(mish_f32, float, float, mish(v))
ONE_EACH(mish_f64, double, double, v * tanh(log1p(exp(v))))
ONE_EACH(gelu_in_double, float, float, 0.5 * v * (1 + tanh(0.7978845608 * (v + 0.044715 * pow(v, 3)))))
ONE_EACH(power_f32, float, float, powf(fabsf(v), 2.3f))
ONE_EACH(branches_f32, float, float, branching(v))
ONE_EACH(newton_f32, float, float, newton_root(v))
ONE_EACH(rare_branch, float, float, v > 3 ? lgammaf(v) * mish(v) : v)
ONE_EACH(branch_by_warp, float, float, threadIdx.x / 32 % 2 ? mish(v) : gelu(sinf(v)))
ONE_EACH(branch_by_lane, float, float, threadIdx.x % 2 ? mish(v) : gelu(sinf(v)))
GRID_STRIDE(relu_loop, float, float, relu(v))
GRID_STRIDE(relu_loop_f16, __half, float, relu(v))
GRID_STRIDE(mish_loop, float, float, mish(v))
GRID_STRIDE(tanh_loop_f64, double, double, tanh(v))
VECTORS(relu_2, float, float, 2, relu(v))
VECTORS(relu_4, float, float, 4, relu(v))
VECTORS(swish_4, float, float, 4, swish(v))
VECTORS(mish_4, float, float, 4, mish(v))
VECTORS(branches_4, float, float, 4, branching(v))
VECTORS(swish_f16_2, __half, float, 2, swish(v))
VECTORS(swish_f16_8, __half, float, 8, swish(v))
VECTORS(gelu_bf16_4, bfloat16, float, 4, gelu(v))
VECTORS(gelu_bf16_8, bfloat16, float, 8, gelu(v))
VECTORS(chain_bf16_8, bfloat16, float, 8, gelu(tanhf(swish(v))))
VECTORS(erf_f64_2, double, double, 2, erf(v))

__global__ void sine_iterations(const float* x, float* y, int64_t n, int iterations) {
  const int64_t i = index_in_grid();
  if (i < n) y[i] = iterated(x[i], iterations);
}

__global__ void polynomial(const float* x, float* y, int64_t n, int degree) {
  const int64_t i = index_in_grid();
  if (i >= n) return;
  float sum = 0;
  for (int k = 0; k < degree; ++k) sum = fmaf(sum, 0.2f * x[i], 0.5f);
  y[i] = sum;
}

__global__ void relu_loop_restrict(const float* __restrict__ x, float* __restrict__ y, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) y[i] = relu(x[i]);
}

__global__ void swish_loop_4(const float4* x, float4* y, int64_t n) {
  for (int64_t i = index_in_grid(); i < n / 4; i += threads_in_grid()) {
    const float4 v = x[i];
    y[i] = make_float4(swish(v.x), swish(v.y), swish(v.z), swish(v.w));
  }
}

// Each thread has `each` elements: side by side in the first, and a block apart in the others.
__global__ void chunks(const float* x, float* y, int64_t n, int each) {
  for (int64_t i = index_in_grid() * each; i < min((index_in_grid() + 1) * each, n); ++i) y[i] = relu(x[i]);
}

__global__ void tiles(const float* x, float* y, int64_t n, int each) {
  for (int k = 0; k < each; ++k) {
    const int64_t i = (int64_t(blockIdx.x) * each + k) * blockDim.x + threadIdx.x;
    if (i < n) y[i] = swish(x[i]);
  }
}

__global__ void four_loads_first(const float* x, float* y, int64_t n) {
  const int64_t first = int64_t(blockIdx.x) * 4 * blockDim.x + threadIdx.x;
  float v[4];
  for (int k = 0; k < 4; ++k) v[k] = first + k * blockDim.x < n ? x[first + k * blockDim.x] : 0;
  for (int k = 0; k < 4; ++k) {
    if (first + k * blockDim.x < n) y[first + k * blockDim.x] = relu(v[k]);
  }
}

__global__ void chunks_of_four(const float* __restrict__ x, float* __restrict__ y, int64_t n) {
  const int64_t first = 4 * index_in_grid();
  if (first + 4 > n) return;
  for (int k = 0; k < 4; ++k) y[first + k] = relu(x[first + k]);
}

__global__ void read_stepped(const float* x, float* y, int64_t n, int step) {
  const int64_t i = index_in_grid();
  if (i * step < n) y[i] = relu(x[i * step]);
}

__global__ void write_stepped(const float* x, float* y, int64_t n, int step) {
  const int64_t i = index_in_grid();
  if (i * step < n) y[i * step] = relu(x[i]);
}

__global__ void both_stepped(const float* x, float* y, int64_t n, int step) {
  const int64_t i = index_in_grid() * step;
  if (i < n) y[i] = relu(x[i]);
}

__global__ void read_columns(const float* x, float* y, int64_t n, int rows) {
  const int64_t i = index_in_grid();
  if (i < n) y[i] = relu(x[i % rows * (n / rows) + i / rows]);
}

__global__ void write_columns(const float* x, float* y, int64_t n, int rows) {
  const int64_t i = index_in_grid();
  if (i < n) y[i % rows * (n / rows) + i / rows] = relu(x[i]);
}

__global__ void both_columns(const float* x, float* y, int64_t n, int rows) {
  const int64_t i = index_in_grid(), place = i % rows * (n / rows) + i / rows;
  if (i < n) y[place] = relu(x[place]);
}

__global__ void read_jumping(const float* x, float* y, int64_t n, int factor) {
  const int64_t i = index_in_grid();
  if (i < n) y[i] = relu(x[i * factor % n]);
}

__global__ void write_jumping(const float* x, float* y, int64_t n, int factor) {
  const int64_t i = index_in_grid();
  if (i < n) y[i * factor % n] = relu(x[i]);
}

__global__ void gather(const float* x, float* y, int64_t n, const int* places) {
  const int64_t i = index_in_grid();
  if (i < n) y[i] = relu(x[places[i]]);
}

__global__ void scatter(const float* x, float* y, int64_t n, const int64_t* places) {
  const int64_t i = index_in_grid();
  if (i < n) y[places[i]] = relu(x[i]);
}

__global__ void look_up(const float* x, float* y, int64_t n, const float* table, int entries) {
  const int64_t i = index_in_grid();
  if (i < n) y[i] = table[__float_as_uint(x[i]) % entries];
}

__global__ void add_row(const float* x, float* y, int64_t n, const float* row, int64_t width) {
  const int64_t i = index_in_grid();
  if (i < n) y[i] = swish(x[i] + row[i % width]);
}

__global__ void gate(const float* x, float* y, int64_t n, const float* up) {
  const int64_t i = index_in_grid();
  if (i < n) y[i] = swish(x[i]) * up[i];
}

__global__ void in_place(const float*, float* y, int64_t n) {
  const int64_t i = index_in_grid();
  if (i < n) y[i] = -y[i];
}

__global__ void shifted(const float* x, float* y, int64_t n) {
  const int64_t i = index_in_grid() + 1;
  if (i < n) y[i] = relu(x[i]);
}

__global__ void reversed(const float* x, float* y, int64_t n) {
  const int64_t i = index_in_grid();
  if (i < n) y[i] = relu(x[n - 1 - i]);
}

__global__ void only_negatives(const float* x, float* y, int64_t n) {
  const int64_t i = index_in_grid();
  if (i < n && x[i] < 0) y[i] = 0;
}

__global__ void through_shared(const float* x, float* y, int64_t n) {
  __shared__ float tile[1024];
  const int64_t i = index_in_grid();
  tile[threadIdx.x] = i < n ? x[i] : 0;
  __syncthreads();
  if (i < n) y[i] = relu(tile[threadIdx.x ^ 1]);
}

#define UNROLLED_CHUNKS(name, T, N, expression)                                     \
  __global__ void name(const T* __restrict__ x, T* __restrict__ y, int64_t n) {     \
    const int64_t first = N * index_in_grid();                                      \
    if (first + N > n) return;                                                      \
    _Pragma("unroll") for (int k = 0; k < N; ++k) {                                 \
      const float v = x[first + k];                                                 \
      y[first + k] = expression;                                                    \
    }                                                                               \
  }

UNROLLED_CHUNKS(relu_chunks_8, float, 8, relu(v))
UNROLLED_CHUNKS(swish_chunks_4, float, 4, swish(v))
UNROLLED_CHUNKS(relu_chunks_f16_4, __half, 4, relu(v))

__global__ void hardswish_bf16(const __nv_bfloat16* x, __nv_bfloat16* y, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) {
    const float v = __bfloat162float(x[i]);
    y[i] = __float2bfloat16(v * fminf(fmaxf(v + 3, 0.0f), 6.0f) / 6);
  }
}
