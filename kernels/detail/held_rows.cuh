// The kernels of ACTLAB_ROW_FORMULA. A team of blockDim.x threads holds a row in its registers, and so reads it once.
// A thread has the same columns in every row, and keeps their weights' gradients in registers too.
#pragma once

#include "../reduce.cuh"
#include "activation.cuh"
#include "row_inputs.cuh"

namespace actlab {

constexpr int most_holding_threads = 512;

// A thread holds K packs of N elements. What a wider row has beyond those is read again for each pass.
template <int Length, int Packs>
struct Holding {
  static constexpr int N = Length, K = Packs;
};

template <class T, int Weights>
struct HeldRows {
  Matrix<T> x;
  const T* weights[Weights ? Weights : 1];
  T* y;  // contiguous
  int64_t count, width;
  Wide<T> one_over_width;

  bool has_whole_packs() const {
    return width % pack_size<T> == 0 && x.lies_in_packs() && std::all_of(weights, weights + Weights, is_aligned);
  }
};

// The two functions on one element, whose x and weights are `in`.
template <class Map, class Term, int Weights>
struct RowFunctions {
  Map map;
  Term term;

  template <int Slopes, class Real>
  __device__ auto term_of(const Results<Real, Weights + 1>& in) const {
    return term.template run<Slopes, true>(in, std::make_index_sequence<sizeof(Term) / sizeof(*term.numbers)>());
  }

  template <int Slopes, class Real>
  __device__ auto result_of(const Results<Real, Weights + 1>& in, Real mean) const {
    Results<Real, Weights + 2> all;
    dual::for_each<Weights + 1>([&](int k) { all.value[k] = in.value[k]; });
    all.value[Weights + 1] = mean;
    return map.template run<Slopes, true>(all, std::make_index_sequence<sizeof(Map) / sizeof(*map.numbers)>());
  }
};

// The same value, but the compiler forgets what it has derived from it. Keeping that would take too many registers.
template <class Value>
__device__ Value afresh(Value value) {
  if constexpr (sizeof(Value) % 4 == 0) {
    auto words = same_bits<Words<Value>>(value);
    for (uint32_t& word : words.word) hide_value(word);
    return same_bits<Value>(words);
  }
  return value;
}

// A thread's part of one row: packs of N elements, where N is 1 if the rows do not lie in aligned packs.
// Branches would cost as much as the arithmetic. So a thread past the end of the row, or past the last row, repeats
// another's work, and that is neither counted nor stored. Only the last quarter of its packs can be left out.
template <int N, int K, class T, int Weights>
struct Columns {
  // One input's packs.
  struct Held {
    const T* row;
    int64_t step;
    decltype(load_elements<N>(row)) packs[K];

    __device__ auto load(int64_t first) const { return load_elements<N>(row + (N == 1 ? first * step : first)); }
    __device__ auto at(int p, int64_t first) const { return widen(p < K ? afresh(packs[p % K]) : load(first)); }
  };

  const HeldRows<T, Weights>& rows;
  int64_t number;

  __device__ static unsigned first_of(int pack) { return (pack * blockDim.x + threadIdx.x) * N; }

  // Calls visit(p, first, is_own), where p is the pack's place among the held ones.
  template <class Visit>
  __device__ void for_each_held(Visit visit) const {
    const unsigned last = min(rows.width - N, int64_t(INT32_MAX));
    const unsigned own = K > 4 ? afresh(first_of(0)) : first_of(0);
#pragma unroll
    for (int p = 0; p < K; ++p) {
      const unsigned first = own + p * blockDim.x * N;
      if (p < K * 3 / 4 || first <= last) visit(p, min(first, last), first <= last);
    }
  }

  // Likewise, and with p = K for any other pack.
  template <class Visit>
  __device__ void for_each_pack(Visit visit) const {
    for_each_held(visit);
#pragma unroll 1
    for (int64_t first = first_of(K); first < rows.width; first += blockDim.x * N) visit(K, first, true);
  }

  __device__ Held hold(const Matrix<T>& input) const {
    Held held{input.row(min(number, rows.count - 1)), input.step};
    for_each_held([&](int p, unsigned first, bool) { held.packs[p] = held.load(first); });
    return held;
  }

  // The elements of a pack of x, each with its weights.
  __device__ auto with_weights(const Held& x, int p, int64_t first) const {
    Results<Results<Wide<T>, Weights + 1>, N> in;
#pragma unroll
    for (int input = 0; input <= Weights; ++input) {
      const auto values = input ? widen(load_elements<N>(rows.weights[input - 1] + first)) : x.at(p, first);
#pragma unroll
      for (int k = 0; k < N; ++k) in.value[k].value[input] = values.value[k];
    }
    return in;
  }

  // The row's mean of `of(p, first)`, which gives a pack of values. Each `of` has shared memory of its own, which
  // it may use again once another one's barrier has passed.
  template <class Values>
  __device__ Wide<T> mean(Values of) const {
    const auto add = [](Wide<T> a, Wide<T> b) { return a + b; };
    Wide<T> sum = 0;
    for_each_pack([&](int p, int64_t first, bool is_own) {
      const Pack<Wide<T>, N> values = of(p, first);
      const Wide<T> of_pack = over_thread<N>([&](int k) { return values.value[k]; }, add);
      sum += is_own ? of_pack : 0;
    });
    sum = over_warp(sum, add, blockDim.x);
    if (blockDim.x > 32) {
      __shared__ Words<Wide<T>> of_warp[most_holding_threads / 32];
      Words<Wide<T>>* const of_team = of_warp + threadIdx.y * (blockDim.x / 32);
      if (threadIdx.x % 32 == 0) of_team[threadIdx.x / 32] = same_bits<Words<Wide<T>>>(sum);
      __syncthreads();
      sum = over_list(of_team, blockDim.x / 32, add);
    }
    return sum * rows.one_over_width;
  }

  template <class Functions>
  __device__ Wide<T> mean_of_terms(const Functions& functions, const Held& x) const {
    return mean([&](int p, int64_t first) {
      const auto in = with_weights(x, p, first);
      Pack<Wide<T>, N> terms;
#pragma unroll
      for (int k = 0; k < N; ++k) terms.value[k] = functions.template term_of<0>(in.value[k]).value;
      return terms;
    });
  }

  // Writes `of(p, first)` for each pack.
  template <class Values>
  __device__ void store(Values of) const {
    if (number >= rows.count) return;
    T* const y = rows.y + number * rows.width;
    for_each_pack([&](int p, int64_t first, bool is_own) {
      const Pack<Wide<T>, N> values = of(p, first);
      if (is_own) store_elements(y + first, values);
    });
  }
};

template <int N, int K, class Functions, class T, int Weights>
__global__ void __launch_bounds__(most_holding_threads, 2)
    row_forward_kernel(Functions functions, HeldRows<T, Weights> rows) {
  const Columns<N, K, T, Weights> own{rows, int64_t(blockIdx.x) * blockDim.y + threadIdx.y};
  const auto x = own.hold(rows.x);
  const Wide<T> mean = own.mean_of_terms(functions, x);
  own.store([&](int p, int64_t first) {
    const auto in = own.with_weights(x, p, first);
    Pack<Wide<T>, N> y;
#pragma unroll
    for (int k = 0; k < N; ++k) y.value[k] = functions.template result_of<0>(in.value[k], mean).value;
    return y;
  });
}

// Adds up, over a block's teams, the pack that each thread has of blockDim.x * N neighbouring columns.
template <class Real, int N>
__device__ void store_sum_over_teams(Real* to, int64_t columns, const Pack<Real, N>& own) {
  __shared__ Pack<Real, N> packs[most_holding_threads];
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  packs[thread] = own;
  __syncthreads();
#pragma unroll 1
  for (unsigned column = thread; column < blockDim.x * N && column < columns; column += blockDim.x * blockDim.y) {
    Real sum = 0;
#pragma unroll 4
    for (unsigned team = 0; team < blockDim.y; ++team) sum += packs[team * blockDim.x + column / N].value[column % N];
    to[column] = sum;
  }
  __syncthreads();
}

// Those that a block will take, if they lie in one piece.
template <class T, int Weights>
__device__ void prefetch_rows(const Matrix<T>& input, const HeldRows<T, Weights>& rows, int64_t first) {
  const int64_t count = min(rows.count - first, int64_t(blockDim.y));
  if (count > 0 && input.row_stride == rows.width) prefetch_into_l2(input.row(first), count * rows.width * sizeof(T));
}

// An input reaches the loss directly, and through the mean. `sums` has a row for each weight and block.
template <int N, int K, class Functions, class T, int Weights>
__global__ void __launch_bounds__(most_holding_threads)
    row_backward_kernel(Functions functions, HeldRows<T, Weights> rows, Matrix<T> grad_y, Wide<T>* sums) {
  using Own = Columns<N, K, T, Weights>;
  constexpr int slopes = Weights + 2;
  const auto sums_of = [&](int weight) { return sums + (int64_t(weight) * gridDim.x + blockIdx.x) * rows.width; };
  // The longest rows leave too few registers for all of a thread's sums, so shared memory takes four of them.
  constexpr int shared = N > 1 && K > 4 && Weights > 0 ? 4 : 0;
  __shared__ Pack<Wide<T>, N> in_shared[shared ? shared : 1][shared ? most_holding_threads : 1];
  Pack<Wide<T>, N> in_registers[Weights ? Weights * K : 1];
  const auto held_sum = [&](int i) -> auto& { return i < shared ? in_shared[i][threadIdx.x] : in_registers[i]; };
#pragma unroll
  for (int i = 0; i < Weights * K; ++i) held_sum(i) = {};
#pragma unroll 1
  for (int64_t first = Own::first_of(K); first < rows.width; first += blockDim.x * N) {
    for (int i = 0; i < Weights * N; ++i) sums_of(i / N)[first + i % N] = 0;
  }

  const int64_t teams = int64_t(gridDim.x) * blockDim.y;
  for (int64_t of_block = int64_t(blockIdx.x) * blockDim.y; of_block < rows.count; of_block += teams) {
    const Own own{rows, of_block + threadIdx.y};
    const auto x = own.hold(rows.x), incoming = own.hold(grad_y);
    const Wide<T> mean = own.mean_of_terms(functions, x);
    // Memory would be idle while this block computes and waits at its barriers. Asking sooner measured slower,
    // and the longest rows gain nothing.
    if (N > 1 && K <= 4 && blockDim.x > 32 && threadIdx.x + threadIdx.y == 0) {
      prefetch_rows(rows.x, rows, of_block + teams), prefetch_rows(grad_y, rows, of_block + teams);
    }
    const Wide<T> grad_term = own.mean([&](int p, int64_t first) {
      const auto in = own.with_weights(x, p, first);
      auto values = incoming.at(p, first);
#pragma unroll
      for (int k = 0; k < N; ++k) {
        values.value[k] *= functions.template result_of<slopes>(in.value[k], mean).slope_for(slopes - 1);
      }
      return values;
    });
    own.store([&](int p, int64_t first) {
      const auto in = own.with_weights(x, p, first);
      auto values = incoming.at(p, first);
#pragma unroll
      for (int k = 0; k < N; ++k) {
        const auto y = functions.template result_of<slopes>(in.value[k], mean);
        const auto term = functions.template term_of<slopes - 1>(in.value[k]);
        const auto gradient = [&, from_y = values.value[k]](int input) {
          const Wide<T> directly = from_y * y.slope_for(input);
          return term.untested >> input & 1 ? directly + grad_term * term.slope_for(input) : directly;
        };
        values.value[k] = gradient(0);
#pragma unroll
        for (int weight = 0; weight < Weights; ++weight) {
          if (p < K) held_sum(weight * K + p).value[k] += gradient(weight + 1);
          else sums_of(weight)[first + k] += gradient(weight + 1);
        }
      }
      return values;
    });
  }

#pragma unroll
  for (int i = 0; i < Weights * K; ++i) {
    const int start = i % K * blockDim.x * N;
    if (start < rows.width) store_sum_over_teams(sums_of(i / K) + start, rows.width - start, held_sum(i));
  }
}

}  // namespace actlab
