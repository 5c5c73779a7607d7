// A float32 linear layer on tensor cores, which take only 11 bits of a number:
//   x w = x_high w_high + x_high w_low + x_low w_high, leaving out only x_low w_low.
// A small batch takes one kernel, and a larger one a second kernel after x has been split. For the largest,
// this file has the two ends, and cuBLAS does the middle in float16.
#include <algorithm>
#include <cfloat>

#include "detail/allowance.cuh"
#include "detail/large_batch_kernel.cuh"
#include "detail/registration.cuh"
#include "detail/small_batch_kernel.cuh"

Tensor new_matrix(const Tensor& like, ScalarType dtype, int64_t rows, int64_t columns) {
  const int64_t sizes[] = {rows, columns}, strides[] = {columns, 1};
  return allocate(like, dtype, 2, sizes, strides);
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
    actlab::transpose_kernel<<<blocks_for(tiles, 1), 128, 0, current_stream(x)>>>(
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
  actlab::split_rows_kernel<<<blocks_for(padded_rows, 1), threads, 0, current_stream(matrix)>>>(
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
    const float small = cross[row * pitch + column] / actlab::low_scale;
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
  y[row * columns + column] = actlab::Ending{bias, add_value, add_step}(pieces.product(row, column), column);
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

// The operands of our own two kernels, and a result for them.
struct Layer {
  Tensor x, weight, bias, y;
  actlab::Linear problem;

  Layer(const Tensor& x_input, const Tensor& weight_input, const Tensor& bias_input, const float* add_value,
        int64_t add_step, bool takes_columns)
      : x(matrix_from(x_input, "x", takes_columns)), weight(matrix_from(weight_input, "the weight", takes_columns)),
        bias(row_major_float32(bias_input, 1, "bias")) {
    const int64_t rows = x.size(0), width = x.size(1), features = weight.size(0);
    REQUIRE(weight.size(1) == width && bias.numel() == features,
            "the shapes do not fit together: x " + shape_name(x) + ", weight " + shape_name(weight) + ", bias " +
                shape_name(bias));
    REQUIRE(std::max({rows, width, features}) <= 1 << 30, "expected at most 2^30 rows, features and terms");
    y = new_matrix(x, ScalarType::Float, rows, features);
    problem = {in_memory(x), in_memory(weight), elements<float>(y), rows, features, width,
               {elements<float>(bias), add_value, add_step}};
  }

  static Tensor matrix_from(const Tensor& input, const char* name, bool takes_columns) {
    const bool is_matrix = input.scalar_type() == ScalarType::Float && input.dim() == 2;
    return takes_columns && is_matrix && is_dense(input) ? input : row_major_float32(input, 2, name);
  }

  static actlab::Matrix in_memory(const Tensor& matrix) {
    if (matrix.is_contiguous()) return {elements<float>(matrix), matrix.size(1), 1};
    return {elements<float>(matrix), 1, matrix.size(0)};
  }
};

bool lies_in_packs(actlab::Matrix matrix) {
  return is_aligned(matrix.data) && matrix.row_step * matrix.column_step % 4 == 0;
}

Tensor small_batch(Tensor x, Tensor weight, Tensor bias, const float* add_value, int64_t add_step) {
  const Layer layer(x, weight, bias, add_value, add_step, false);
  const actlab::Linear& p = layer.problem;
  REQUIRE(p.rows <= 1 << 20, "expected at most 1048576 rows, got " + std::to_string(p.rows));
  if (layer.y.numel() == 0) return layer.y;
  const auto launch = [&](auto tiling) {
    using T = decltype(tiling);
    const dim3 blocks(blocks_for(p.features, T::features), blocks_for(p.rows, T::rows));
    actlab::small_batch_kernel<T><<<blocks, T::threads, 0, current_stream(x)>>>(
        p, lies_in_packs(p.x) && lies_in_packs(p.weight) ? p.width / 16 * 16 : 0);
  };
  // The fastest of those tried at 8192 x 8192. With very few rows cuBLAS is more accurate than
  // otherwise, and we have time to spare for sums in double.
  if (p.rows <= 8) launch(actlab::Tiling<1, 1, double>{});
  else if (p.rows <= 16) launch(actlab::Tiling<2, 2>{});
  else launch(actlab::Tiling<4, 4>{});
  return layer.y;
}

Tensor large_batch(Tensor x, Tensor weight, Tensor bias, const float* add_value, int64_t add_step) {
  const Layer layer(x, weight, bias, add_value, add_step, true);
  const actlab::Linear& p = layer.problem;
  if (layer.y.numel() == 0) return layer.y;
  const int64_t padded_width = std::max<int64_t>(blocks_for(p.width, 128), 1) * 128;  // a step of the deepest tiling
  const auto [halves, exponents] = split_rows(layer.x, p.rows, padded_width, false);
  const actlab::SplitRows split{elements<uint4>(halves), elements<int>(exponents), padded_width / 8};
  const auto blocks = [&](auto tiling) {
    return int64_t(blocks_for(p.rows, tiling.rows)) * blocks_for(p.features, tiling.features);
  };
  const auto launch = [&](auto tiling) {
    using T = decltype(tiling);
    constexpr int bytes = sizeof(typename T::Shared);
    if (bytes > actlab::allowance_for(actlab::large_batch_kernel<T>).shared_bytes) return false;
    actlab::large_batch_kernel<T><<<blocks_for(blocks(tiling), 1), T::threads, bytes, current_stream(x)>>>(
        p, split, lies_in_packs(p.weight));
    return true;
  };
  // Large tiles repeat the least work, if there are enough of them to fill the card. Where an SM gets only one
  // block, that has twice the warps.
  int device = 0, processors = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device);
  const auto launch_either = [&](auto usual, auto deeper) {
    if (blocks(usual) > processors || !launch(deeper)) launch(usual);
  };
  using actlab::LargeTiling;
  const bool suits_large_tiles = p.rows > 64 && 4 * blocks(LargeTiling<16, 4, 1, 2>{}) > 3 * processors;
  if (suits_large_tiles) launch_either(LargeTiling<16, 4, 1, 2>{}, LargeTiling<16, 4, 2, 1>{});
  else launch_either(LargeTiling<8, 2, 2, 3>{}, LargeTiling<8, 2, 4, 1>{});
  return layer.y;
}

template <auto product>
Tensor then_chain(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& add_value) {
  const Tensor row = row_to_add(add_value, bias);
  return product(x, weight, bias, elements<float>(row), row.numel() > 1);
}

Tensor small_linear(Tensor x, Tensor weight, Tensor bias) { return small_batch(x, weight, bias, nullptr, 0); }
Tensor large_linear(Tensor x, Tensor weight, Tensor bias) { return large_batch(x, weight, bias, nullptr, 0); }

Tensor small_chain(Tensor x, Tensor weight, Tensor bias, Tensor add_value) {
  return then_chain<small_batch>(x, weight, bias, add_value);
}

Tensor large_chain(Tensor x, Tensor weight, Tensor bias, Tensor add_value) {
  return then_chain<large_batch>(x, weight, bias, add_value);
}

ACTLAB_OPERATOR(large_linear, "(Tensor x, Tensor weight, Tensor bias) -> Tensor")
ACTLAB_OPERATOR(large_chain, "(Tensor x, Tensor weight, Tensor bias, Tensor add_value) -> Tensor")
ACTLAB_OPERATOR(small_linear, "(Tensor x, Tensor weight, Tensor bias) -> Tensor")
ACTLAB_OPERATOR(small_chain, "(Tensor x, Tensor weight, Tensor bias, Tensor add_value) -> Tensor")
ACTLAB_OPERATOR(split_rows, "(Tensor matrix, int padded_rows, int padded_width, bool low_first) -> (Tensor, Tensor)")
ACTLAB_OPERATOR(finish_linear, "(Tensor high, Tensor cross, Tensor row_exponents, Tensor column_exponents, "
                               "Tensor bias) -> Tensor")
ACTLAB_OPERATOR(finish_chain, "(Tensor high, Tensor cross, Tensor row_exponents, Tensor column_exponents, "
                              "Tensor bias, Tensor add_value) -> Tensor")
