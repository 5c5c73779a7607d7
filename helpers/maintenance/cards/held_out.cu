// Kernels that were written after the model was finished. Change the model for one, and it belongs in trials.cu.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

__device__ inline int own_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void selu_plain(const float* x, float* y, int n) {
  if (const int i = own_index(); i < n) y[i] = 1.0507f * (x[i] > 0 ? x[i] : 1.6733f * expm1f(x[i]));
}

__global__ void softsign_double_constants(const float* x, float* y, int n) {
  if (const int i = own_index(); i < n) y[i] = x[i] / (1.0 + fabs(x[i]));
}

__global__ void softplus_half(const __half* x, __half* y, int n) {
  if (const int i = own_index(); i < n) y[i] = hlog(__hadd(__half(1.0f), hexp(x[i])));
}

__global__ void leaky_pairs(const __half2* x, __half2* y, int n) {
  if (const int i = own_index(); i < n / 2) y[i] = __hmax2(x[i], __hmul2(x[i], __float2half2_rn(0.1f)));
}

__global__ void snake_double(const double* x, double* y, int n) {
  if (const int i = own_index(); i < n) y[i] = x[i] + sin(x[i]) * sin(x[i]) / 0.7;
}

__global__ void power_double(const double* x, double* y, int n) {
  if (const int i = own_index(); i < n) y[i] = x[i] > 0 ? pow(x[i], 1.7) : atan(x[i]);
}

__global__ void bent_pairs(const double2* x, double2* y, int n) {
  if (const int i = own_index(); i < n / 2) {
    const double2 v = x[i];
    y[i] = make_double2((sqrt(v.x * v.x + 1) - 1) / 2 + v.x, (sqrt(v.y * v.y + 1) - 1) / 2 + v.y);
  }
}

__global__ void tanhshrink_packs(const float4* x, float4* y, int n) {
  if (const int i = own_index(); i < n / 4) {
    const float4 v = x[i];
    y[i] = make_float4(v.x - tanhf(v.x), v.y - tanhf(v.y), v.z - tanhf(v.z), v.w - tanhf(v.w));
  }
}

__global__ void two_packs(const float4* x, float4* y, int n) {
  const int i = 2 * blockIdx.x * blockDim.x + threadIdx.x;
  if (i + blockDim.x >= n / 4) return;
  const float4 a = x[i], b = x[i + blockDim.x];
  y[i] = make_float4(a.x * a.x, a.y * a.y, a.z * a.z, a.w * a.w);
  y[i + blockDim.x] = make_float4(b.x * b.x, b.y * b.y, b.z * b.z, b.w * b.w);
}

__global__ void neighbouring_packs(const float4* x, float4* y, int n) {
  for (int i = 2 * own_index(); i < min(2 * own_index() + 2, n / 4); ++i) {
    const float4 v = x[i];
    y[i] = make_float4(fabsf(v.x), fabsf(v.y), fabsf(v.z), fabsf(v.w));
  }
}

__global__ void mish_halves(const __half* x, __half* y, int n) {
  const int i = own_index();
  if (i >= n / 8) return;
  uint4 pack = reinterpret_cast<const uint4*>(x)[i];
  __half* values = reinterpret_cast<__half*>(&pack);
  for (int k = 0; k < 8; ++k) {
    const float v = values[k];
    values[k] = v * tanhf(logf(1 + expf(v)));
  }
  reinterpret_cast<uint4*>(y)[i] = pack;
}

__global__ void unrolled_loop(const float* __restrict__ x, float* __restrict__ y, int n) {
  const int step = blockDim.x * gridDim.x;
  for (int i = own_index(); i + 3 * step < n; i += 4 * step) {
    const float a = x[i], b = x[i + step], c = x[i + 2 * step], d = x[i + 3 * step];
    y[i] = a * a, y[i + step] = b * b, y[i + 2 * step] = c * c, y[i + 3 * step] = d * d;
  }
}

__global__ void block_per_row(const float* x, float* y, int n, int width) {
  for (int column = threadIdx.x; column < width; column += blockDim.x) {
    const int i = blockIdx.x * width + column;
    if (i < n) y[i] = x[i] / (1 + __expf(-1.702f * x[i]));
  }
}

__global__ void thread_per_row(const float* x, float* y, int n, int width) {
  for (int i = own_index() * width; i < min((own_index() + 1) * width, n); ++i) y[i] = tanhf(x[i]);
}

__global__ void tiles_by_row(const float* x, float* y, int, int width) {
  const int i = (blockIdx.y * blockDim.y + threadIdx.y) * width + own_index();
  y[i] = fmaxf(x[i], -1.0f);
}

__global__ void tiles_by_column(const float* x, float* y, int, int width) {
  const int i = own_index() * width + blockIdx.y * blockDim.y + threadIdx.y;
  y[i] = fmaxf(x[i], -1.0f);
}

__global__ void one_channel(const float* x, float* y, int n, int channels) {
  if (const int i = own_index(); i < n / channels) y[i] = expf(x[i * channels + 1]);
}

__global__ void split_halves(const float* x, float* y, int n) {
  if (const int i = own_index(); i < n) y[i / 2 + i % 2 * (n / 2)] = -x[i];
}

__global__ void hashed_read(const float* x, float* y, int n) {
  if (const int i = own_index(); i < n) y[i] = 2 * x[i * 2654435761u % n];
}

__global__ void hashed_write_half(const __half* x, __half* y, int n) {
  if (const int i = own_index(); i < n) y[i * 2654435761u % n] = x[i];
}

__global__ void shuffled_warps(const float* x, float* y, int n) {
  if (const int i = own_index(); i < n) y[i] = 2 * x[(i / 32 * 40503u % (n / 32)) * 32 + i % 32];
}

__global__ void five_pieces(const float* x, float* y, int n) {
  const int i = own_index();
  if (i >= n) return;
  const float v = x[i];
  switch (int(fabsf(v) * 50) % 5) {
    case 0: y[i] = asinhf(v); break;
    case 1: y[i] = cbrtf(v); break;
    case 2: y[i] = erfcf(v); break;
    case 3: y[i] = atanf(v); break;
    default: y[i] = tanf(v);
  }
}

__global__ void series_by_size(const float* x, float* y, int n) {
  const int i = own_index();
  if (i >= n) return;
  float sum = 1, term = 1;
  for (int k = 1; fabsf(term) > 1e-6f; ++k) sum += term *= x[i] / k;
  y[i] = sum;
}

__global__ void tanh_again(const float* x, float* y, int n, int times) {
  const int i = own_index();
  if (i >= n) return;
  float v = x[i];
  for (int k = 0; k < times; ++k) v = tanhf(1.5f * v);
  y[i] = v;
}

__global__ void channel_slopes(const float* x, float* y, int n, const float* slopes, int plane, int channels) {
  if (const int i = own_index(); i < n) y[i] = x[i] > 0 ? x[i] : slopes[i / plane % channels] * x[i];
}

__global__ void gelu_gradient(const float* x, float* y, int n, const float* grad) {
  if (const int i = own_index(); i < n) y[i] = grad[i] * (normcdff(x[i]) + 0.3989423f * x[i] * expf(-x[i] * x[i] / 2));
}

__global__ void dropout(const float* x, float* y, int n) {
  const int i = own_index();
  uint64_t state = i;
  for (int k = 0; k < 10; ++k) state = (state ^ state >> 29) * 0xbf58476d1ce4e5b9u + k;
  if (i < n) y[i] = state >> 63 ? 2 * x[i] : 0;
}
