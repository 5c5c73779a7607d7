// y = formula(x, row), for a row that is repeated along the last dimension of any view of x, and both gradients.
#pragma once

#include <algorithm>
#include <numeric>

#include "loop.cuh"
#include "registration.cuh"

namespace actlab {

// An input of the loop that repeats one vector.
template <class T>
struct BroadcastInput {
  const T* data;
  Divisor width, run, packs_in_row;
  bool whole_packs;  // no pack of x straddles the end of a row

  BroadcastInput(const T* data, int64_t columns, int64_t run_length, int64_t n)
      : data(data), width(columns), run(run_length), packs_in_row(width.value / pack_size<T>),
        whole_packs(run.value == 1 && width.value % pack_size<T> == 0 && is_aligned(data) &&
                    n / pack_size<T> <= UINT32_MAX) {}
  bool aligned() const { return true; }
  __device__ Wide<T> at(int64_t i) const { return widen(data[width.remainder(run.quotient(i))]); }

  template <int N>
  __device__ Stored<T, N> pack_at(int64_t i) const {
    static_assert(N == pack_size<T>);
    if (whole_packs) return load_pack<N>(data + uint64_t(packs_in_row.small_remainder(uint64_t(i) / N)) * N);
    const uint64_t runs = run.quotient(i);
    uint64_t column = width.remainder(runs), into_run = i - runs * run.value;
    Pack<T, N> pack;
#pragma unroll
    for (int k = 0; k < N; ++k) {
      pack.value[k] = data[column];
      if (++into_run == run.value) {
        into_run = 0;
        if (++column == width.value) column = 0;
      }
    }
    return same_bits<Stored<T, N>>(pack);
  }
};

// Backward of y = f(x + vector) in one sweep: it writes the gradient of x, and sums that over rows for the gradient of
// the vector. No atomics, so the sum has the same bits on every run.
// A thread visits a pack every `period` elements. The period is a whole number of rows, so the
// thread stays in its columns, and keeps their part of the vector and their sums in registers.
template <class Gradient, class Incoming, class Input, class X, class Y>
__global__ void broadcast_backward_kernel(Gradient gradient, Incoming grad_y, Input x,
                                          BroadcastInput<Y> vector, X* grad_x, Wide<Y>* sums, int64_t n,
                                          int64_t period, bool aligned) {
  constexpr int N = pack_size<Y>;
  const int64_t first = thread_index() * N;
  if (first >= period) return;
  const auto added = vector.template pack_at<N>(first);
  Pack<Wide<Y>, N> sum{};
  int64_t i = first;
#pragma unroll 1
  for (; aligned && i + N <= n; i += period) {
    const auto result = map_stored(gradient, grad_y.template pack_at<N>(i), x.template pack_at<N>(i), added);
    store_pack(grad_x + i, result);
#pragma unroll
    for (int k = 0; k < N; ++k) sum.value[k] += result.value[k];
  }
  store_pack(sums + first, sum);
#pragma unroll 1
  for (; i < n; i += period) {
#pragma unroll 1
    for (int k = 0; k < N && i + k < n; ++k) {
      const Wide<Y> result = gradient(grad_y.at(i + k), x.at(i + k), vector.at(first + k));
      grad_x[i + k] = narrow<X>(result);
      sums[first + k] += result;
    }
  }
}

// Adds up what belongs to each column in sums[rows][width][run]. The threads of a block that share
// an x share a column.
template <class Y>
__global__ void column_sums_kernel(const Wide<Y>* sums, Y* total, int64_t rows, int64_t width, Divisor run) {
  __shared__ Wide<Y> parts[1024];
  const int64_t column = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  const unsigned own = threadIdx.y * blockDim.x + threadIdx.x;
  Wide<Y> sum = 0;
#pragma unroll 8
  for (uint64_t term = threadIdx.y; column < width && term < rows * run.value; term += blockDim.y) {
    const uint64_t row = run.quotient(term);
    sum += sums[(row * (width - 1) + column) * run.value + term];
  }
  parts[own] = sum;
  for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.y < half) parts[own] += parts[own + half * blockDim.x];
  }
  if (threadIdx.y == 0 && column < width) total[column] = narrow<Y>(parts[own]);
}

// `sums` has `rows` of them from `first` on.
template <class Y>
void launch_column_sums(const Tensor& sums, const Tensor& total, int64_t rows, int64_t run, int64_t first = 0) {
  const int64_t width = total.numel();
  dim3 block(run == 1 ? std::min<int64_t>(width, 32) : 1);
  while (2 * block.x * block.y <= 1024 && block.y * 4 < rows * run) block.y *= 2;
  column_sums_kernel<<<blocks_for(width, block.x), block, 0, current_stream(total)>>>(
      elements<const Wide<Y>>(sums) + first, elements<Y>(total), rows, width, Divisor(run));
}

// For n elements in rows of `row`, and packs of N. More visits a thread leave fewer sums to write and read again,
// but fewer threads to hide latency.
inline int64_t period_for(int64_t n, int64_t row, int N) {
  const int64_t visits = std::clamp<int64_t>(n / N >> 17, 4, 64);
  const auto round_up = [](int64_t value, int64_t step) { return (value + step - 1) / step * step; };
  return std::min(round_up((n + visits - 1) / visits, std::lcm(row, N)), round_up(n, N));
}

// In the memory of a dense x, the last index stays the same for `run` elements and then steps on.
inline int64_t last_dimension_run(const Tensor& x) {
  return x.dim() == 0 || x.size(x.dim() - 1) == 1 ? 1 : x.stride(x.dim() - 1);
}

inline void require_row_vector(const Tensor& x, const Tensor& vector, std::string_view name) {
  const int64_t width = x.dim() == 0 ? 1 : x.size(x.dim() - 1);
  const bool is_row = vector.dim() == 0 || vector.size(vector.dim() - 1) == vector.numel();
  const bool keeps_rank = vector.dim() <= x.dim();
  REQUIRE(is_row && keeps_rank && (vector.numel() == width || vector.numel() == 1),
          "expected " + std::string(name) + " of shape " + (x.dim() ? "(" + std::to_string(width) + ",)" : "()") +
              " or a single value to go with x of shape " + shape_name(x) + ", got " + shape_name(vector));
}

template <class X, class Y, class Gradient>
void launch_broadcast_gradients(Gradient gradient, Tensor grad_y, Tensor x, const Tensor& vector,
                                const Tensor& grad_x, const Tensor& grad_vector) {
  constexpr int N = pack_size<Y>;
  const int64_t n = x.numel(), width = vector.numel();
  if (width == 0) return;
  const BroadcastInput<Y> broadcast(elements<Y>(vector), width, last_dimension_run(grad_x), n);
  const int64_t run = broadcast.run.value, row = width * run, period = period_for(n, row, N);
  const Tensor sums = new_vector(x, sizeof(Y) == 8 ? ScalarType::Double : ScalarType::Float, period);
  const auto launch = [&](auto incoming, auto input) {
    if (n == 0) return;
    broadcast_backward_kernel<<<blocks_for(period, threads_per_block * N), threads_per_block, 0, current_stream(x)>>>(
        gradient, incoming, input, broadcast, elements<X>(grad_x), elements<Wide<Y>>(sums), n, period,
        incoming.aligned() && input.aligned());
  };
  if (lies_in_packs(grad_y, grad_x) && lies_in_packs(x, grad_x)) {
    launch(DenseInput<Y>{elements<Y>(grad_y)}, DenseInput<X>{elements<X>(x)});
  } else {
    launch(strided<Y>(grad_y, grad_x), strided<X>(x, grad_x));
  }
  launch_column_sums<Y>(sums, grad_vector, std::min(period, n) / row, run);
}

// The operators of ACTLAB_ELEMENTWISE_WITH_ROW.
template <class Declared, template <class> class Formula, template <class> class Gradient>
struct WithRow {
  // Calls body with the types of x and of the result. As in PyTorch, a float32 row beside a 16-bit x, which is what
  // autocast produces, makes the result float32.
  template <class Body>
  static void dispatch_both(const Tensor& x, const Tensor& row, Body body) {
    const std::string_view name = arguments_of<Declared>.name(1);
    require_row_vector(x, row, name);
    dispatch(x, [&](auto type) {
      if (row.scalar_type() == x.scalar_type()) return body(type, type);
      if constexpr (sizeof(type) == 2) {
        if (row.scalar_type() == ScalarType::Float) return body(type, float());
      }
      REQUIRE(false, "expected " + std::string(name) + " in " + dtype_name(x) + " like x" +
                         (sizeof(type) == 2 ? ", or in float32" : "") + ", got " + dtype_name(row));
    });
  }

  static Tensor forward(Tensor x, Tensor any_row) {
    const Tensor row = dense(any_row), y = output_for_view(x, row.scalar_type());
    dispatch_both(x, row, [&](auto x_type, auto y_type) {
      using X = decltype(x_type);
      using Y = decltype(y_type);
      const BroadcastInput<Y> repeated(elements<Y>(row), row.numel(), last_dimension_run(y), y.numel());
      const auto launch = [&](auto input) { launch_loop(Formula<Y>{}, elements<Y>(y), y, InOrder{}, input, repeated); };
      if (lies_in_packs(x, y)) launch(DenseInput<X>{elements<X>(x)});
      else launch(strided<X>(x, y));
    });
    return y;
  }

  static std::tuple<Tensor, Tensor> backward(Tensor grad_y, Tensor x, Tensor any_row) {
    const Tensor row = dense(any_row);
    require_gradient_of(x, grad_y, row.scalar_type());
    const Tensor grad_x = output_for_view(x, x.scalar_type()), grad_row = output_like(row);
    dispatch_both(x, row, [&](auto x_type, auto y_type) {
      using Y = decltype(y_type);
      launch_broadcast_gradients<decltype(x_type), Y>(Gradient<Y>{}, grad_y, x, row, grad_x, grad_row);
    });
    return {grad_x, grad_row};
  }

  static std::string backward_schema() { return actlab::backward_schema(arguments_of<Declared>); }
};

}  // namespace actlab

// Registers NAME and NAME_backward for a function of x + row. The two structs are templates of the result's type.
#define ACTLAB_ELEMENTWISE_WITH_ROW(name, schema, Formula, Gradient)               \
  struct name##_declared { static constexpr const char* actlab_schema = schema; }; \
  using name##_operators = actlab::WithRow<name##_declared, Formula, Gradient>;    \
  ACTLAB_REGISTER_BOTH_PASSES(elementwise, name, schema, name##_operators)
