// Written after the model was finished. Change the model for one of these, and it belongs among the trials.
#include <cuda_fp16.h>

#include <cstdint>

__device__ float lanes_sum(float v) {
  for (int step = 1; step < 32; step <<= 1) v += __shfl_xor_sync(0xffffffffu, v, step);
  return v;
}

// Every thread adds up the warps' sums for itself.
__device__ float team_sum(float v, float* sums) {
  v = lanes_sum(v);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = v;
  __syncthreads();
  v = 0;
  for (int w = 0; w < blockDim.x / 32; ++w) v += sums[w];
  return v;
}

__global__ void unit_length(const float* x, float* y, int rows, int width) {
  __shared__ float sums[32];
  const int64_t base = blockIdx.x * int64_t(width);
  float s = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) s += x[base + i] * x[base + i];
  const float length = fmaxf(sqrtf(team_sum(s, sums)), 1e-12f);
  for (int i = threadIdx.x; i < width; i += blockDim.x) y[base + i] = x[base + i] / length;
}

__global__ void standardize(const float* __restrict__ x, float* __restrict__ y, int rows, int width) {
  __shared__ float first[32], second[32];
  const float* row = x + blockIdx.x * int64_t(width);
  float s = 0, q = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) s += row[i];
  const float mean = team_sum(s, first) / width;
  for (int i = threadIdx.x; i < width; i += blockDim.x) q += (row[i] - mean) * (row[i] - mean);
  const float scale = rsqrtf(team_sum(q, second) / width + 1e-5f);
  for (int i = threadIdx.x; i < width; i += blockDim.x) y[blockIdx.x * int64_t(width) + i] = (row[i] - mean) * scale;
}

__global__ void softmax_gradient(const float* x, float* y, int rows, int width, const float* incoming) {
  __shared__ float sums[32];
  const int64_t base = blockIdx.x * int64_t(width);
  float dot = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) dot += x[base + i] * incoming[base + i];
  dot = team_sum(dot, sums);
  for (int i = threadIdx.x; i < width; i += blockDim.x) y[base + i] = x[base + i] * (incoming[base + i] - dot);
}

__global__ void softmax_half(const __half* x, __half* y, int rows, int width) {
  __shared__ float sums[32];
  const int64_t base = blockIdx.x * int64_t(width);
  float s = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) s += __expf(__half2float(x[base + i]));
  s = 1 / team_sum(s, sums);
  for (int i = threadIdx.x; i < width; i += blockDim.x) y[base + i] = __float2half(s * __expf(__half2float(x[base + i])));
}

__global__ void shares_by_warp(const float* x, float* y, int rows, int width) {
  const int64_t row = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  if (row >= rows) return;
  float s = 0;
  for (int i = threadIdx.x % 32; i < width; i += 32) s += fabsf(x[row * width + i]);
  s = 1 / lanes_sum(s);
  for (int i = threadIdx.x % 32; i < width; i += 32) y[row * width + i] = fabsf(x[row * width + i]) * s;
}

__global__ void squared_error_tree(const float* x, float* y, int rows, int width, const float* target) {
  __shared__ float part[1024];
  float s = 0;
  for (int i = blockIdx.x * width + threadIdx.x; i < (blockIdx.x + 1) * width; i += blockDim.x) {
    s += (x[i] - target[i]) * (x[i] - target[i]);
  }
  part[threadIdx.x] = s;
  __syncthreads();
  for (unsigned gap = blockDim.x / 2; gap > 0; gap >>= 1) {
    if (threadIdx.x < gap) part[threadIdx.x] += part[threadIdx.x + gap];
    __syncthreads();
  }
  if (threadIdx.x == 0) y[blockIdx.x] = part[0];
}

__global__ void moments_tree(const float* x, float* y, int rows, int width) {
  __shared__ float2 part[1024];
  float2 own = {0, 0};
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    const float value = x[blockIdx.x * width + i];
    own.x += value, own.y += value * value;
  }
  part[threadIdx.x] = own;
  for (int live = blockDim.x / 2; live > 0; live /= 2) {
    __syncthreads();
    if (threadIdx.x < live) {
      own.x += part[threadIdx.x + live].x, own.y += part[threadIdx.x + live].y;
      part[threadIdx.x] = own;
    }
  }
  if (threadIdx.x == 0) y[blockIdx.x] = own.y / width - own.x * own.x / width / width;
}

__global__ void tree_of_fours(const float* x, float* y, int rows, int width) {
  __shared__ float part[1024];
  const int t = threadIdx.x;
  part[t] = fabsf(x[blockIdx.x * width + t]);
  for (int live = blockDim.x / 4; live > 0; live /= 4) {
    __syncthreads();
    if (t < live) part[t] += part[t + live] + part[t + 2 * live] + part[t + 3 * live];
  }
  if (t == 0) y[blockIdx.x] = part[0];
}

__global__ void butterfly_tree(const float* x, float* y, int rows, int width) {
  __shared__ float part[2][512];
  const float value = x[blockIdx.x * width + threadIdx.x];
  float largest = value;
  for (int gap = 1, side = 0; gap < blockDim.x; gap *= 2, side ^= 1) {
    part[side][threadIdx.x] = largest;
    __syncthreads();
    largest = fmaxf(largest, part[side][threadIdx.x ^ gap]);
  }
  y[blockIdx.x * width + threadIdx.x] = value - largest;
}

__global__ void range_tree(const float* x, float* y, int rows, int width) {
  __shared__ float low[512], high[512];
  const int t = threadIdx.x;
  low[t] = high[t] = x[blockIdx.x * blockDim.x + t];
  for (int gap = 1; gap < blockDim.x; gap *= 2) {
    __syncthreads();
    if ((t & (2 * gap - 1)) == 0) low[t] = fminf(low[t], low[t + gap]), high[t] = fmaxf(high[t], high[t + gap]);
  }
  if (t == 0) y[blockIdx.x] = high[0] - low[0];
}

__global__ void unrolled_tree(const float4* x, float* y, int rows, int width) {
  __shared__ float part[256];
  const float4 v = x[blockIdx.x * blockDim.x + threadIdx.x];
  part[threadIdx.x] = v.x + v.y + v.z + v.w;
#pragma unroll
  for (int gap = 128; gap > 0; gap /= 2) {
    __syncthreads();
    if (threadIdx.x < gap && gap < blockDim.x) part[threadIdx.x] += part[threadIdx.x + gap];
  }
  if (threadIdx.x == 0) y[blockIdx.x] = part[0];
}

__global__ void up_sweep(const float* x, float* y, int rows, int width) {
  __shared__ float part[1024];
  const int t = threadIdx.x, base = blockIdx.x * width;
  part[t] = x[base + t], part[t + blockDim.x] = x[base + t + blockDim.x];
  for (int gap = 1; gap < width; gap *= 2) {
    __syncthreads();
    if (const int at = (t + 1) * 2 * gap - 1; at < width) part[at] += part[at - gap];
  }
  if (t == 0) y[blockIdx.x] = part[width - 1];
}

__global__ void column_variances(const float* x, float* y, int rows, int width) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x, each = rows / gridDim.y;
  if (column >= width) return;
  const float* at = x + int64_t(blockIdx.y) * each * width + column;
  float s = 0, q = 0;
  for (int r = 0; r < each; ++r, at += width) s += *at, q += *at * *at;
  y[blockIdx.y * width + column] = q / each - s * s / each / each;
}

__global__ void column_sums_half(const __half2* x, __half2* y, int rows, int width) {
  __shared__ float2 part[16][32];
  const int pair = blockIdx.x * 32 + threadIdx.x;
  float2 s = {0, 0};
  for (int64_t r = blockIdx.y * blockDim.y + threadIdx.y; r < rows; r += gridDim.y * blockDim.y) {
    const float2 v = __half22float2(x[r * (width / 2) + pair]);
    s.x += v.x, s.y += v.y;
  }
  part[threadIdx.y][threadIdx.x] = s;
  __syncthreads();
  if (threadIdx.y > 0) return;
  for (int k = 1; k < blockDim.y; ++k) s.x += part[k][threadIdx.x].x, s.y += part[k][threadIdx.x].y;
  y[blockIdx.y * (width / 2) + pair] = __float22half2_rn(s);
}

__global__ void column_by_warp(const float* x, float* y, int rows, int width) {
  const int column = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  float s = 0;
  for (int64_t r = threadIdx.x % 32; r < rows; r += 32) s += x[r * width + column];
  s = lanes_sum(s);
  if (threadIdx.x % 32 == 0) y[column] = s;
}

template <int Side, int Pitch>
__device__ void turn(const float* x, float* y, int rows, int width) {
  __shared__ float tile[Side][Pitch];
  const int64_t r0 = blockIdx.y * Side, c0 = blockIdx.x * Side;
  for (int i = threadIdx.x; i < Side * Side; i += blockDim.x) {
    const int r = i / Side, c = i % Side;
    if (r0 + r < rows && c0 + c < width) tile[c][r] = 2 * x[(r0 + r) * width + c0 + c];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < Side * Side; i += blockDim.x) {
    const int c = i / Side, r = i % Side;
    if (r0 + r < rows && c0 + c < width) y[(c0 + c) * rows + r0 + r] = tile[c][r];
  }
}
__global__ void turn_32(const float* x, float* y, int rows, int width) { turn<32, 32>(x, y, rows, width); }
__global__ void turn_33(const float* x, float* y, int rows, int width) { turn<32, 33>(x, y, rows, width); }
__global__ void turn_34(const float* x, float* y, int rows, int width) { turn<32, 34>(x, y, rows, width); }
__global__ void turn_64(const float* x, float* y, int rows, int width) { turn<64, 64>(x, y, rows, width); }
__global__ void turn_65(const float* x, float* y, int rows, int width) { turn<64, 65>(x, y, rows, width); }

// y = the transpose of a, times b, as in the gradient of a layer's weights. A thread has Each results in a row.
template <int Tile, int Each>
__device__ void weights_product(const float* a, float* y, int n, const float* b) {
  __shared__ float of_a[Tile][Tile], of_b[Tile][Tile * Each];
  const int tx = threadIdx.x, ty = threadIdx.y, left = blockIdx.x * Tile * Each;
  float sums[Each] = {};
  for (int start = 0; start < n; start += Tile) {
    of_a[ty][tx] = a[(start + ty) * n + blockIdx.y * Tile + tx];
    for (int e = 0; e < Each; ++e) of_b[ty][tx + e * Tile] = b[(start + ty) * n + left + tx + e * Tile];
    __syncthreads();
    for (int k = 0; k < Tile; ++k) {
      for (int e = 0; e < Each; ++e) sums[e] += of_a[k][ty] * of_b[k][tx + e * Tile];
    }
    __syncthreads();
  }
  for (int e = 0; e < Each; ++e) y[(blockIdx.y * Tile + ty) * n + left + tx + e * Tile] = sums[e];
}
__global__ void weights_16(const float* a, float* y, int n, int, const float* b) { weights_product<16, 1>(a, y, n, b); }
__global__ void weights_32(const float* a, float* y, int n, int, const float* b) { weights_product<32, 1>(a, y, n, b); }
__global__ void weights_16_by_4(const float* a, float* y, int n, int, const float* b) {
  weights_product<16, 4>(a, y, n, b);
}

__global__ void distances(const float* a, float* y, int n, int, const float* b) {
  __shared__ float of_a[16][16], of_b[16][17];
  const int tx = threadIdx.x, ty = threadIdx.y;
  float sum = 0;
  for (int start = 0; start < n; start += 16) {
    of_a[ty][tx] = a[(blockIdx.y * 16 + ty) * n + start + tx];
    of_b[tx][ty] = b[(blockIdx.x * 16 + ty) * n + start + tx];
    __syncthreads();
    for (int k = 0; k < 16; ++k) sum += (of_a[ty][k] - of_b[k][tx]) * (of_a[ty][k] - of_b[k][tx]);
    __syncthreads();
  }
  y[(blockIdx.y * 16 + ty) * n + blockIdx.x * 16 + tx] = sqrtf(sum);
}

__global__ void untiled_weights(const float* a, float* y, int n, int, const float* b) {
  const int c = blockIdx.x * blockDim.x + threadIdx.x, r = blockIdx.y * blockDim.y + threadIdx.y;
  float sum = 0;
  for (int k = 0; k < n; ++k) sum += a[k * n + r] * b[k * n + c];
  y[r * n + c] = sum;
}

__global__ void mean_absolute(const float* x, float* y, int rows, int width, int each) {
  float s = 0;
  for (int k = 0; k < each; ++k) s += fabsf(x[(blockIdx.x * each + k) * blockDim.x + threadIdx.x]);
  s = lanes_sum(s);
  if (threadIdx.x % 32 == 0) atomicAdd(y, s / rows / width);
}

__global__ void slope_gradient(const float* x, float* y, int rows, int width) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (x[i] < 0) atomicAdd(y + i % width, x[i]);
}

__global__ void embedding_gradient(const float* x, float* y, int rows, int width, const int* tokens, int known) {
  for (int c = threadIdx.x; c < width; c += blockDim.x) {
    atomicAdd(y + tokens[blockIdx.x] % known * width + c, x[blockIdx.x * width + c]);
  }
}

__global__ void count_exponents(const float* x, float* y, int rows, int width) {
  atomicAdd(reinterpret_cast<int*>(y) + (__float_as_int(x[blockIdx.x * blockDim.x + threadIdx.x]) >> 23 & 255), 1);
}

__global__ void peaks_in_shared(const float* x, float* y, int rows, int width) {
  __shared__ int peaks[16];
  if (threadIdx.x < 16) peaks[threadIdx.x] = 0;
  __syncthreads();
  for (int c = threadIdx.x; c < width; c += blockDim.x) {
    atomicMax(peaks + c % 16, __float_as_int(fabsf(x[blockIdx.x * width + c])));
  }
  __syncthreads();
  if (threadIdx.x < 16) atomicMax(reinterpret_cast<int*>(y) + threadIdx.x, peaks[threadIdx.x]);
}
