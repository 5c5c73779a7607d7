// The one loop that moves bytes for every elementwise formula: packs, tail, alignment, 64-bit indices, any view.
#pragma once

#include "layouts.cuh"

namespace actlab {

// Small blocks end sooner and let the next one start; 256 and 512 measured slower.
constexpr int threads_per_block = 128;

// An input with one element for each element of the output, in the same order. Any other is a StridedInput.
template <class T>
struct DenseInput {
  T* data;

  bool aligned() const { return is_aligned(data); }
  __device__ T* address(int64_t i) const { return data + i; }
  __device__ Wide<T> at(int64_t i) const { return widen(data[i]); }
  template <int N>
  __device__ Stored<T, N> pack_at(int64_t i) const { return load_pack<N>(data + i); }
};

// Neighbouring threads take neighbouring packs of the output. The other order is Tiles.
struct InOrder {
  int64_t threads(int64_t count, int) const { return count; }
  template <int N>
  __device__ int64_t pack_of(int64_t thread) const { return thread; }
};

// The output is a plain pointer, or several at once, as for backward.
template <class T, int K>
struct Outputs {
  T* data[K];

  __device__ Outputs operator+(int64_t i) const {
    Outputs moved;
#pragma unroll
    for (int k = 0; k < K; ++k) moved.data[k] = data[k] + i;
    return moved;
  }
};

// What a formula returns for Outputs<T, K>.
template <class Real, int K>
struct Results {
  Real value[K];
};

template <class Output> constexpr int pack_size_of = 0;
template <class T> constexpr int pack_size_of<T*> = pack_size<T>;
template <class T, int K> constexpr int pack_size_of<Outputs<T, K>> = pack_size<T>;

template <class T>
__device__ void store_one(T* address, Wide<T> value) { *address = narrow<T>(value); }

template <class T, int K>
__device__ void store_one(Outputs<T, K> y, Results<Wide<T>, K> results) {
#pragma unroll
  for (int k = 0; k < K; ++k) store_one(y.data[k], results.value[k]);
}

using ::store_pack;

template <class T, int K, int N>
__device__ void store_pack(Outputs<T, K> y, const Results<Results<Wide<T>, K>, N>& results) {
#pragma unroll
  for (int k = 0; k < K; ++k) {
    Pack<Wide<T>, N> pack;
#pragma unroll
    for (int i = 0; i < N; ++i) pack.value[i] = results.value[i].value[k];
    store_pack(y.data[k], pack);
  }
}

// What holds N results of a formula that takes Real and returns Result.
template <class Result, class Real, int N> struct PackFor { using Type = Pack<Real, N>; };
template <class Real, int K, int N>
struct PackFor<Results<Real, K>, Real, N> { using Type = Results<Results<Real, K>, N>; };

template <int N, class Formula, class Real, class... More>
__device__ auto map_pack(Formula formula, const Pack<Real, N>& x, const More&... more) {
  typename PackFor<decltype(formula(x.value[0], more.value[0]...)), Real, N>::Type y;
#pragma unroll
  for (int k = 0; k < N; ++k) y.value[k] = formula(x.value[k], more.value[k]...);
  return y;
}

// Takes its packs as arguments, so that all their loads are under way before the first is needed.
template <class Formula, class... Packs>
__device__ auto map_stored(Formula formula, const Packs&... x) { return map_pack(formula, widen(x)...); }

template <class Formula, class Output, class Order, class... Inputs>
__global__ void elementwise_kernel(Formula formula, Output y, int64_t n, bool aligned, Order order, Inputs... x) {
  constexpr int N = pack_size_of<Output>;
  const int64_t first = order.template pack_of<N>(thread_index()) * N;
  if (aligned && first + N <= n) {
    store_pack(y + first, map_stored(formula, x.template pack_at<N>(first)...));
  } else {
    // The tail, or inputs that cannot be read a pack at a time: one element at a time.
#pragma unroll 1
    for (int64_t i = first; i < first + N && i < n; ++i) store_one(y + i, formula(x.at(i)...));
  }
}

// For where packs do not pay: wide gaps, or with no y, writing over x. Neighbouring lanes take neighbouring
// elements. A thread's own are 32 apart, and it loads them all before it stores any.
template <class Formula, class T>
__global__ void gaps_kernel(Formula formula, StridedInput<T> x, T* y, int64_t n) {
  constexpr int N = pack_size<T>;
  const int64_t first = thread_index() / 32 * 32 * N + threadIdx.x % 32;
  const Layout::Place place = x.layout.place(first);
  if (first + 32 * (N - 1) < n && place.left > 32 * (N - 1)) {
    T *const from = x.data + place.offset, *const to = y ? y + first : from;
    const int64_t step = 32 * x.layout.strides[0], step_of_result = y ? 32 : step;
    T values[N];
#pragma unroll
    for (int k = 0; k < N; ++k) values[k] = from[k * step];
#pragma unroll
    for (int k = 0; k < N; ++k) store_one(to + k * step_of_result, formula(widen(values[k])));
  } else {
#pragma unroll 1
    for (int64_t i = first; i < first + 32 * N && i < n; i += 32) {
      T* const element = x.address(i);
      store_one(y ? y + i : element, formula(widen(*element)));
    }
  }
}

// `output` points into y, or into several tensors like it.
template <class Formula, class Output, class Order, class... Inputs>
void launch_loop(Formula formula, Output output, const Tensor& y, Order order, Inputs... x) {
  constexpr int N = pack_size_of<Output>;
  const int64_t n = y.numel();
  if (n == 0) return;
  const unsigned blocks = blocks_for(order.threads((n + N - 1) / N, N), threads_per_block);
  elementwise_kernel<<<blocks, threads_per_block, 0, current_stream(y)>>>(
      formula, output, n, (x.aligned() && ...), order, x...);
}

template <class Formula, class T>
void launch_on_gaps(Formula formula, StridedInput<T> x, T* y, const Tensor& like) {
  if (like.numel() == 0) return;
  const unsigned blocks = blocks_for(like.numel(), threads_per_block * pack_size<T>);
  gaps_kernel<<<blocks, threads_per_block, 0, current_stream(like)>>>(formula, x, y, like.numel());
}

template <class Formula, class Output, class T, class... More>
void launch_on_views(Formula formula, Output output, const Tensor& y, StridedInput<T> x, More... more) {
  Tiles tiles = tiles_for(x);
  ((tiles = tiles_for(more, tiles)), ...);
  if constexpr (sizeof...(more) == 0) {
    const bool has_long_rows = x.layout.rank == 1 || x.layout.sizes[0].value >= 128 * pack_size<T>;
    const int64_t least_step = has_long_rows ? 5 : 64 / sizeof(T);
    if (tiles.row == 0 && x.layout.strides[0] >= least_step) return launch_on_gaps(formula, x, output, y);
  }
  launch_loop(formula, output, y, tiles, x, more...);
}

// Each x has the dtype of the dense y, and a shape that can be broadcast to y's.
template <class T, class Formula, class Output, class... Tensors>
void launch_on_any_layout(Formula formula, Output output, const Tensor& y, Tensors... x) {
  if ((lies_in_packs(x, y) && ...)) launch_loop(formula, output, y, InOrder{}, DenseInput<T>{elements<T>(x)}...);
  else launch_on_views(formula, output, y, strided<T>(x, y)...);
}

// It runs the kernels that the same formula runs out of place.
template <class T, class Formula>
void launch_in_place(Formula formula, const Tensor& x) {
  T* const data = elements<T>(x);
  if (is_dense(x) && lies_in_packs(x, x)) launch_loop(formula, data, x, InOrder{}, DenseInput<T>{data});
  else if (x.numel() > 0) launch_on_gaps(formula, StridedInput<T>(data, layout_by_index(x)), (T*)nullptr, x);
}

}  // namespace actlab
