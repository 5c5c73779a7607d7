// A formula whose result is written as float8, with a scale for each group of a row. The result never reaches memory
// in a wider type: a team of threads keeps it in registers until they have found the group's largest magnitude.
#pragma once

#include <cuda_fp8.h>

#include "other_forms.cuh"

namespace actlab {

constexpr float largest_float8 = 448;
constexpr int most_float8_threads = 512;

struct Groups {
  int64_t rows, width, length;
  Divisor in_row;
};

template <int N>
__device__ void store_float8(uint8_t* to, const Pack<float, N>& values, float factor) {
  Pack<uint16_t, (N + 1) / 2> pairs;
#pragma unroll
  for (int k = 0; k < N; k += 2) {
    const float2 pair{values.value[k] * factor, values.value[(k + 1) % N] * factor};
    pairs.value[k / 2] = __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3);
  }
  using Word = std::conditional_t<N == 8, uint64_t, std::conditional_t<N == 4, uint32_t, uint16_t>>;
  if constexpr (N == 1) *to = uint8_t(pairs.value[0]);
  else *reinterpret_cast<Word*>(to) = same_bits<Word>(pairs);
}

// blockDim.x threads take a group, and each holds Held packs of N results. Those of a longer group are computed twice.
template <int N, int Held, class T, class Formula, size_t... K>
__device__ void write_group(Formula formula, uint8_t* values, float* scales, Groups groups, const Matrix<T>* inputs,
                            std::index_sequence<K...>) {
  const int64_t team = int64_t(blockIdx.x) * blockDim.y + threadIdx.y, row = groups.in_row.quotient(team);
  const int64_t group = team - row * groups.in_row.value, start = group * groups.length;
  const int64_t length = row < groups.rows ? min(groups.length, groups.width - start) : 0;
  const int end = min(length, int64_t(INT32_MAX)), first = threadIdx.x * N, stride = blockDim.x * N;
  const int64_t steps[] = {(N == 1 ? inputs[K].step : 1)...};
  const T* const x[] = {inputs[K].row(row) + start * steps[K]...};
  using Loaded = Results<decltype(load_elements<N>(x[0])), sizeof...(K)>;
  const auto load = [&](int64_t i) { return Loaded{{load_elements<N>(x[K] + i * steps[K])...}}; };
  float largest = 0;
  const auto compute = [&](const Loaded& loaded) {
    const auto wide = map_stored(formula, loaded.value[K]...);
    Pack<float, N> pack;
#pragma unroll
    for (int k = 0; k < N; ++k) pack.value[k] = wide.value[k], largest = max_or_nan(largest, fabsf(pack.value[k]));
    return pack;
  };

  // 16-bit types have more arithmetic for each byte, and need the registers for a second block on the SM.
  constexpr int at_once = sizeof(T) == 2 ? 2 : Held;
  Pack<float, N> held[Held];
#pragma unroll
  for (int batch = 0; batch < Held; batch += at_once) {
    Loaded loaded[at_once] = {};
#pragma unroll
    for (int p = batch; p < batch + at_once; ++p) {
      if (first + p * stride < end) loaded[p - batch] = load(first + p * stride);
    }
#pragma unroll
    for (int p = batch; p < batch + at_once; ++p) {
      held[p] = first + p * stride < end ? compute(loaded[p - batch]) : Pack<float, N>{};
    }
  }
#pragma unroll 1
  for (int64_t i = first + Held * stride; Held > 1 && i < length; i += stride) compute(load(i));
  const auto larger = [](float a, float b) { return max_or_nan(a, b); };
  largest = Held == 1 || blockDim.x <= 32 ? over_warp(largest, larger, blockDim.x) : over_block(largest, larger);

  const float scale = max_or_nan(largest * (1 / largest_float8), FLT_MIN), factor = reciprocal_approx(scale);
  if (threadIdx.x == 0 && end) scales[group * groups.rows + row] = scale;
  values += row * groups.width + start;
#pragma unroll
  for (int p = 0; p < Held; ++p) {
    if (first + p * stride < end) store_float8(values + first + p * stride, held[p], factor);
  }
#pragma unroll 1
  for (int64_t i = first + Held * stride; Held > 1 && i < length; i += stride) {
    store_float8(values + i, compute(load(i)), factor);
  }
}

template <int N, int Held, class T, class Formula, class... Inputs>
__global__ void __launch_bounds__(most_float8_threads, sizeof(T) == 2 ? 2 : 1)
    float8_kernel(Formula formula, uint8_t* values, float* scales, Groups groups, Inputs... x) {
  const Matrix<T> inputs[] = {x...};
  write_group<N, Held>(formula, values, scales, groups, inputs, std::index_sequence_for<Inputs...>());
}

template <int N, int Held, class T, class Formula, class... Inputs>
void launch_on_groups(Formula formula, const Tensor& values, const Tensor& scales, Groups groups, Inputs... x) {
  const int64_t wanted = divide_up(groups.length / N, Held);
  const int across =
      wanted <= 32 ? power_of_two_for(wanted, 32) : std::min<int64_t>(32 * divide_up(wanted, 32), most_float8_threads);
  const dim3 threads(across, across <= 32 ? 128 / across : 1);
  float8_kernel<N, Held, T><<<blocks_for(scales.numel(), threads.y), threads, 0, current_stream(values)>>>(
      formula, elements<uint8_t>(values), elements<float>(scales), groups, x...);
}

template <class T, class Formula, class... Inputs>
void launch_float8(Formula formula, const Tensor& values, const Tensor& scales, Groups groups, Inputs... x) {
  constexpr int N = pack_size<T>;
  const bool has_whole_packs = groups.width % N == 0 && groups.length % N == 0 && (x.lies_in_packs() && ...);
  if (!has_whole_packs) return launch_on_groups<1, 4, T>(formula, values, scales, groups, x...);
  if constexpr (sizeof(T) > 2) {
    if (groups.length <= 32 * N) return launch_on_groups<N, 1, T>(formula, values, scales, groups, x...);
  }
  launch_on_groups<N, N == 8 ? 4 : 8, T>(formula, values, scales, groups, x...);
}

template <class Function, class Is = std::make_index_sequence<arguments_of<Function>.size()>,
          class Ks = std::make_index_sequence<arguments_of<Function>.tensors_before(Is::size())>>
struct Float8;

template <class Function, size_t... I, size_t... K>
struct Float8<Function, std::index_sequence<I...>, std::index_sequence<K...>> {
  // A `group` of 0 is a whole row. Scales lie column after column, as torch._scaled_mm wants them.
  static std::tuple<Tensor, Tensor> forward(Argument<Function, I>... arguments, int64_t group) {
    const typename Activation<Function>::Call call(arguments...);
    Numbers shape = broadcast_shape({call.x[K]...});
    REQUIRE(!shape.empty() && group >= 0, "expected tensors with a last dimension, and a positive group");
    const Tensor values = allocate_contiguous(*call.x[0], ScalarType::Float8_e4m3fn, shape);
    const int64_t width = shape.back(), length = group && group < width ? group : width;
    Numbers strides(shape.size());
    int64_t rows = 1;
    for (int64_t d = values.dim() - 2; d >= 0; --d) strides[d] = rows, rows *= std::max<int64_t>(shape[d], 1);
    shape.back() = width ? divide_up(width, length) : 0, strides.back() = group ? rows : 1;
    const Tensor scales = allocate(values, ScalarType::Float, shape.size(), shape.data(), strides.data());
    const ScalarType dtype = common_dtype({call.x[K]...});
    Tensor x[] = {in_dtype(*call.x[K], dtype)...};
    if (values.numel() == 0) return {values, scales};
    dispatch(x[0], [&](auto type) {
      using T = decltype(type);
      const Groups groups{rows, width, length, Divisor(shape.back())};
      launch_float8<T>(call.template formula<T>(), values, scales, groups, matrix_of<T>(x[K], values)...);
    });
    return {values, scales};
  }
};

}  // namespace actlab

// `arguments` are those of NAME_float8.
#define ACTLAB_FLOAT8(name, arguments)                            \
  using name##_float8_operator = actlab::Float8<name##_formula>;  \
  ACTLAB_FORM(name##_float8, "(" arguments ") -> (Tensor, Tensor)", name##_float8_operator::forward)
