// A float32 linear layer on tensor cores, which take only 11 bits of a number:
//   x w = x_high w_high + x_high w_low + x_low w_high, leaving out only x_low w_low.
// A small batch takes one kernel. For a large one this file has the two ends, and cuBLAS does the middle in float16.
#include <algorithm>
#include <cfloat>

#include "chain.cuh"
#include "packs.cuh"
#include "small_batch_kernel.cuh"
#include "torch_glue.cuh"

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

Tensor new_matrix(const Tensor& like, ScalarType dtype, int64_t rows, int64_t columns) {
  const int64_t sizes[] = {rows, columns}, strides[] = {columns, 1};
  return allocate(like, dtype, 2, sizes, strides);
}

// A block turns a 32 x 32 tile over in shared memory, so that both its loads and its stores are coalesced.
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

Tensor row_major_float32(const Tensor& x, int64_t rank, const char* name) {
  REQUIRE(x.scalar_type() == ScalarType::Float && x.dim() == rank,
          "expected " + name + " in float32 with " + std::to_string(rank) + " dimensions, got " +
              dtype_name(x) + " of shape " + shape_name(x));
  if (x.is_contiguous()) return x;
  const Tensor copy = rank == 2 ? new_matrix(x, ScalarType::Float, x.size(0), x.size(1)) : dense(x);
  REQUIRE(copy.is_contiguous(), "expected " + name + " to be contiguous");
  if (rank == 2 && is_dense(x)) {  // as backward's operands are
    const int64_t tiles = int64_t(blocks_for(x.size(0), 32)) * blocks_for(x.size(1), 32);
    transpose_kernel<<<blocks_for(tiles, 1), 128, 0, current_stream(x)>>>(
        elements<float>(x), elements<float>(copy), x.size(1), x.size(0));
  } else if (rank == 2) {
    TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(copy.get(), x.get(), 0));
  }
  return copy;
}

std::tuple<Tensor, Tensor> split_rows(Tensor input, int64_t padded_rows, int64_t padded_width, bool low_first) {
  const Tensor matrix = row_major_float32(input, 2, "the matrix");
  const int64_t rows = matrix.size(0), width = matrix.size(1);
  REQUIRE(padded_rows >= rows && padded_width >= width && padded_width % 4 == 0,
          "expected padded sizes of at least " + shape_name(matrix) + ", the width a multiple of 4");
  const Tensor halves = new_matrix(matrix, ScalarType::Half, padded_rows, 2 * padded_width);
  const Tensor exponents = new_vector(matrix, ScalarType::Int, padded_rows);
  if (padded_rows == 0) return {halves, exponents};
  const unsigned threads = 32 * std::clamp<int64_t>(width / 512, 1, 16);
  split_rows_kernel<<<blocks_for(padded_rows, 1), threads, 0, current_stream(matrix)>>>(
      elements<float>(matrix), elements<__half>(halves), elements<int>(exponents), rows, width, padded_width,
      low_first, width % 4 == 0 && is_aligned(matrix.data_ptr()));
  return {halves, exponents};
}

// What cuBLAS returned: high[slices][rows][pitch] and cross[rows][pitch].
struct Pieces {
  const float *high, *cross;
  const int *row_exponents, *column_exponents;
  int64_t slices, rows, pitch;

  __device__ float product(int64_t row, int64_t column) const {
    const float small = cross[row * pitch + column] / low_scale;
    float sum = 0.0f;
#pragma unroll 8
    for (int64_t slice = 0; slice < slices; ++slice) sum += high[(slice * rows + row) * pitch + column];
    // An infinity times a low half has no meaningful sign; the high halves alone give eager's answer.
    if (fabsf(sum) <= FLT_MAX) sum += small;
    return ldexpf(sum, -row_exponents[row] - column_exponents[column]);
  }
};

__global__ void finish_kernel(Pieces pieces, const float* bias, const float* add_value, int64_t add_step,
                              float* y, int64_t columns) {
  const int64_t row = blockIdx.y, column = thread_index();
  if (column >= columns) return;
  const float linear = pieces.product(row, column) + bias[column];
  y[row * columns + column] = add_value ? chain_of(linear, add_value[column * add_step]) : linear;
}

Tensor finish(const Tensor& high_input, const Tensor& cross_input, const Tensor& row_exponents,
              const Tensor& column_exponents, const Tensor& bias_input, const float* add_value, int64_t add_step) {
  const Tensor high = row_major_float32(high_input, 3, "high"), cross = row_major_float32(cross_input, 2, "cross");
  const Tensor bias = row_major_float32(bias_input, 1, "bias");
  const int64_t rows = cross.size(0), pitch = cross.size(1), columns = bias.numel();
  const auto lists = [](const Tensor& exponents, int64_t count) {
    return exponents.scalar_type() == ScalarType::Int && exponents.is_contiguous() && exponents.numel() == count;
  };
  REQUIRE(high.size(1) == rows && high.size(2) == pitch && columns <= pitch && lists(row_exponents, rows) &&
              lists(column_exponents, pitch),
          "the pieces do not fit together: high " + shape_name(high) + ", cross " + shape_name(cross) +
              ", bias " + shape_name(bias));
  Tensor y = new_matrix(cross, ScalarType::Float, rows, columns);
  if (y.numel() == 0) return y;
  const Pieces pieces{elements<float>(high), elements<float>(cross), elements<int>(row_exponents),
                      elements<int>(column_exponents), high.size(0), rows, pitch};
  finish_kernel<<<dim3(blocks_for(columns, 128), rows), 128, 0, current_stream(y)>>>(
      pieces, elements<float>(bias), add_value, add_step, elements<float>(y), columns);
  return y;
}

Tensor finish_linear(Tensor high, Tensor cross, Tensor row_exponents, Tensor column_exponents, Tensor bias) {
  return finish(high, cross, row_exponents, column_exponents, bias, nullptr, 0);
}

Tensor row_to_add(const Tensor& add_value, const Tensor& bias) {
  const Tensor row = dense_float32(add_value);
  REQUIRE(row.numel() == 1 || row.numel() == bias.numel(),
          "expected add_value of shape " + shape_name(bias) + " or a single value, got " + shape_name(row));
  return row;
}

Tensor finish_chain(Tensor high, Tensor cross, Tensor row_exponents, Tensor column_exponents, Tensor bias,
                    Tensor add_value) {
  const Tensor row = row_to_add(add_value, bias);
  return finish(high, cross, row_exponents, column_exponents, bias, elements<float>(row), row.numel() > 1);
}

struct BiasAndChain {
  const float *bias, *add_value;
  int64_t add_step;

  __device__ float operator()(float product, int64_t feature) const {
    const float linear = product + bias[feature];
    return add_value ? chain_of(linear, add_value[feature * add_step]) : linear;
  }
};

Tensor small_batch(const Tensor& x_input, const Tensor& weight_input, const Tensor& bias_input,
                   const float* add_value, int64_t add_step) {
  const Tensor x = row_major_float32(x_input, 2, "x"), weight = row_major_float32(weight_input, 2, "the weight");
  const Tensor bias = row_major_float32(bias_input, 1, "bias");
  const int64_t rows = x.size(0), width = x.size(1), features = weight.size(0);
  REQUIRE(weight.size(1) == width && bias.numel() == features,
          "the shapes do not fit together: x " + shape_name(x) + ", weight " + shape_name(weight) + ", bias " +
              shape_name(bias));
  REQUIRE(rows <= 1 << 20, "expected at most 1048576 rows, got " + std::to_string(rows));
  Tensor y = new_matrix(x, ScalarType::Float, rows, features);
  if (y.numel() == 0) return y;
  const bool aligned = width % 4 == 0 && is_aligned(x.data_ptr()) && is_aligned(weight.data_ptr());
  const actlab::Linear linear{elements<float>(x), elements<float>(weight), elements<float>(y), rows, features, width,
                              aligned ? width / 16 * 16 : 0};
  const auto launch = [&](auto tiling) {
    using T = decltype(tiling);
    const dim3 blocks(blocks_for(features, T::features), blocks_for(rows, T::rows));
    actlab::small_batch_kernel<T><<<blocks, T::threads, 0, current_stream(y)>>>(
        linear, BiasAndChain{elements<float>(bias), add_value, add_step});
  };
  // The fastest of those tried at 8192 x 8192. With very few rows cuBLAS is more accurate than
  // otherwise, and we have time to spare for sums in double.
  if (rows <= 8) launch(actlab::Tiling<1, 1, 1, 8, double>{});
  else if (rows <= 16) launch(actlab::Tiling<2, 2, 1, 8>{});
  else if (rows <= 32) launch(actlab::Tiling<4, 4, 1, 8>{});
  else launch(actlab::Tiling<2, 8, 2, 4>{});
  return y;
}

Tensor small_linear(Tensor x, Tensor weight, Tensor bias) { return small_batch(x, weight, bias, nullptr, 0); }

Tensor small_chain(Tensor x, Tensor weight, Tensor bias, Tensor add_value) {
  const Tensor row = row_to_add(add_value, bias);
  return small_batch(x, weight, bias, elements<float>(row), row.numel() > 1);
}

ACTLAB_OPERATOR(small_linear, "(Tensor x, Tensor weight, Tensor bias) -> Tensor")
ACTLAB_OPERATOR(small_chain, "(Tensor x, Tensor weight, Tensor bias, Tensor add_value) -> Tensor")
ACTLAB_OPERATOR(split_rows, "(Tensor matrix, int padded_rows, int padded_width, bool low_first) -> (Tensor, Tensor)")
ACTLAB_OPERATOR(finish_linear, "(Tensor high, Tensor cross, Tensor row_exponents, Tensor column_exponents, "
                               "Tensor bias) -> Tensor")
ACTLAB_OPERATOR(finish_chain, "(Tensor high, Tensor cross, Tensor row_exponents, Tensor column_exponents, "
                              "Tensor bias, Tensor add_value) -> Tensor")
