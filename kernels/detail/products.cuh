// What the ways to a float32 linear layer share: the problem, how a block ends, and a matrix as two float16 halves.
#pragma once

#include <cfloat>

#include "../chain.cuh"
#include "../packs.cuh"

namespace actlab {

// A matrix that lies in memory by rows or by columns.
struct Matrix {
  const float* data;
  int64_t row_step, column_step;

  __device__ const float& at(int64_t row, int64_t column) const { return data[row * row_step + column * column_step]; }
};

// What follows the product: a bias and, if there is an add_value, the chain.
struct Ending {
  const float *bias, *add_value;
  int64_t add_step;

  __device__ float operator()(float product, int64_t feature) const {
    const float linear = product + bias[feature];
    return add_value ? chain_of(linear, add_value[feature * add_step]) : linear;
  }
};

// x is rows x width, weight is features x width, and y is rows x features.
struct Linear {
  Matrix x, weight;
  float* y;
  int64_t rows, features, width;
  Ending ending;
};

// Halves of an infinity, or of a number above 1e30, make NaN.
// So a sum that is not finite is done again the plain way.
__device__ inline float plain_sum(const Linear& p, int64_t row, int64_t feature) {
  float sum = 0.0f;
#pragma unroll 1
  for (int64_t k = 0; k < p.width && sum == sum; ++k) sum = fmaf(p.x.at(row, k), p.weight.at(feature, k), sum);
  return sum;
}

// Stores `count` rows of the block's results, of which a thread has one feature.
// `sum_at` takes a row, counted from the first.
template <int count, class T, class Sum>
__device__ void finish_rows(const Linear& p, int64_t first_row, int64_t feature, Sum sum_at) {
  constexpr int step = T::threads / T::features;
  const int first = threadIdx.x / T::features;
  const int rows = feature >= p.features ? 0 : p.rows - first_row < count ? p.rows - first_row : count;
  float* const y = p.y + first_row * p.features + feature;
  if (count > 8 && rows == count && !p.ending.add_value) {  // with no branch, these stores need not wait in line
    const float bias = p.ending.bias[feature];
    bool are_finite = true;
#pragma unroll 8
    for (int row = first; row < count; row += step) {
      const float sum = sum_at(row);
      are_finite &= fabsf(sum) <= FLT_MAX;
      y[row * p.features] = sum + bias;
    }
    if (are_finite) return;
  }
#pragma unroll 1
  for (int row = first; row < rows; row += step) {
    const float sum = sum_at(row);
    y[row * p.features] = p.ending(fabsf(sum) <= FLT_MAX ? sum : plain_sum(p, first_row + row, feature), feature);
  }
}

constexpr float low_scale = 2048.0f;  // 2^11 lifts the low half into the range of the high one

// The high half is the value rounded to 11 bits, and the low half is what that rounding lost.
__device__ void split_value(float value, float& high, float& low) {
  high = __half2float(__float2half_rn(value));
  low = fabsf(value) <= FLT_MAX ? (value - high) * low_scale : 0.0f;
}

__device__ float block_max(float value) {
  __shared__ float of_warp[32];
  for (int distance = 16; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(0xffffffff, value, distance));
  }
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  for (unsigned warp = 0; warp < blockDim.x / 32; ++warp) value = fmaxf(value, of_warp[warp]);
  return value;
}

// Four values of a row, with zeros past its end.
__device__ Pack<float, 4> four_at(const float* row, int64_t first, int64_t width, bool aligned) {
  if (aligned && first < width) return widen(load_pack<4>(row + first));
  Pack<float, 4> pack;
  for (int k = 0; k < 4; ++k) pack.value[k] = first + k < width ? row[first + k] : 0.0f;
  return pack;
}

// A block takes a row. It reads it twice, the second time from the cache: first for the power of
// two that brings its largest finite value just under float16's limit, then to split it.
__global__ void split_rows_kernel(const float* matrix, __half* halves, int* exponents, int64_t rows,
                                  int64_t width, int64_t padded_width, bool low_first, bool aligned) {
  const float* row = matrix + (blockIdx.x < rows ? blockIdx.x * width : 0);
  if (blockIdx.x >= rows) width = 0;
  float largest = 0.0f;
#pragma unroll 4
  for (int64_t i = 4 * threadIdx.x; i < width; i += 4 * blockDim.x) {
    const Pack<float, 4> pack = four_at(row, i, width, aligned);
    for (float value : pack.value) largest = fmaxf(largest, fabsf(value) <= FLT_MAX ? fabsf(value) : 0.0f);
  }
  int exponent;
  frexpf(block_max(largest), &exponent);
  exponent = 15 - exponent;
  if (threadIdx.x == 0) exponents[blockIdx.x] = exponent;

  // Two factors, because for a tiny row the whole power of two is too large for a float.
  const float scale = ldexpf(1.0f, exponent / 2), scale_again = ldexpf(1.0f, exponent - exponent / 2);
  __half* out = halves + blockIdx.x * 2 * padded_width;
#pragma unroll 1
  for (int64_t i = 4 * threadIdx.x; i < padded_width; i += 4 * blockDim.x) {
    const Pack<float, 4> pack = four_at(row, i, width, aligned);
    Pack<float, 4> high, low;
    for (int k = 0; k < 4; ++k) split_value(pack.value[k] * scale * scale_again, high.value[k], low.value[k]);
    store_pack(out + i + (low_first ? padded_width : 0), high);
    store_pack(out + i + (low_first ? 0 : padded_width), low);
  }
}

// A block transposes a 32 x 32 tile in shared memory, so that both its loads and its stores are coalesced.
__global__ void transpose_kernel(const float* from, float* to, int64_t rows, int64_t columns) {
  __shared__ float tile[32][33];  // the spare column puts a column's values in different banks
  const int64_t across = (columns + 31) / 32, top = blockIdx.x / across * 32, left = blockIdx.x % across * 32;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int k = 0, own = threadIdx.x / 32; k < 8; ++k, own += 4) {
    if (top + own < rows && left + lane < columns) tile[own][lane] = from[(top + own) * columns + left + lane];
  }
  __syncthreads();
#pragma unroll
  for (int k = 0, own = threadIdx.x / 32; k < 8; ++k, own += 4) {
    if (left + own < columns && top + lane < rows) to[(left + own) * rows + top + lane] = tile[lane][own];
  }
}

}  // namespace actlab
