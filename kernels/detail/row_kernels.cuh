// The loop for rows. Its formula first summarises a row, and then maps each element. It has:
//   summarize(x, ...)        the summary of one element, with a value from each input;
//                            or summarize_packs, with a Pack from each, where that saves work
//   combine(a, b)            the summary of two parts of a row. Summary{} must be that of no elements
//   finish(summary, width)   a function from the inputs' elements to the result's
#pragma once

#include <utility>

#include "../reduce.cuh"
#include "instructions.cuh"
#include "row_inputs.cuh"

namespace actlab {

// A formula's own summary of packs if it has one, which the int makes the better match.
template <class Formula, class... Packs>
__device__ auto summary_of(int, Formula formula, const Packs&... x) -> decltype(formula.summarize_packs(x...)) {
  return formula.summarize_packs(x...);
}

template <class Formula, class Real, int N, class... Packs>
__device__ auto summary_of(long, Formula formula, const Pack<Real, N>& x, const Packs&... more) {
  return over_thread<N>([&](int k) { return formula.summarize(x.value[k], more.value[k]...); },
                        [&](auto a, auto b) { return formula.combine(a, b); });
}

template <class Formula, class... T>
__device__ auto summary_of_one(Formula formula, const T&... x) {
  return summary_of(0, formula, Pack<Wide<T>, 1>{widen(x)}...);
}

constexpr int most_row_threads = 512;

// Who takes a row: blockDim.x threads in each of `blocks` blocks, a power of two. A thread has places in shared
// memory for `kept` packs of each input. A wider row passes through those in parts, and all but one are read twice.
struct RowPlan {
  int64_t rows, width;
  int blocks, kept, parts;
};

// Starts to fetch `count` packs that are `threads` apart, into places that are `pitch` apart.
template <class T>
__device__ void keep_packs(uint4* to, int pitch, const T* first, int64_t step, int threads, int count) {
  constexpr int N = pack_size<T>;
  if (step == 1 && is_aligned(first)) {
#pragma unroll 1
    for (int i = 0; i < count; ++i, to += pitch, first += threads * N) start_copy(to, first);
  } else {
#pragma unroll 2
    for (int i = 0; i < count; ++i, to += pitch, first += threads * N * step) {
      *to = same_bits<uint4>(gather_pack<N>(first, step));
    }
  }
}

template <class Formula, class T, size_t... K>
__device__ void map_row(Formula formula, T* y, RowPlan plan, const Rows<const T>* inputs, std::index_sequence<K...>) {
  constexpr int N = pack_size<T>;
  if (plan.blocks > 1) announce_block();
  const int64_t number = int64_t(blockIdx.x >> (__ffs(plan.blocks) - 1)) * blockDim.y + threadIdx.y;
  const int threads = blockDim.x * plan.blocks, own = (blockIdx.x & (plan.blocks - 1)) * blockDim.x + threadIdx.x;
  // Lanes past the last row get an empty one, since their warp's shuffles need them.
  const int64_t row = number < plan.rows ? number : 0, width = number < plan.rows ? plan.width : 0;
  const T* const x[] = {inputs[K].row(row)...};
  y += row * plan.width;

  // A row of y is a head, aligned packs and a tail. The loose elements of head and tail go one to a thread.
  // Where there are threads enough, the packs start on a 128-byte line, so that no two warps share one.
  const int boundary = threads >= 128 ? 8 * N : N, to_boundary = -(row * plan.width) & (boundary - 1);
  const int head = to_boundary < width ? to_boundary : width;
  const int64_t end = head + uint64_t(width - head) / N * N, loose = own < head ? own : own - head + end;
  T loose_x[sizeof...(K)] = {};
  if (loose < width) ((loose_x[K] = x[K][loose * inputs[K].step]), ...);

  // Neighbouring threads take neighbouring packs. Each reads only what it has itself kept, which needs no barrier.
  extern __shared__ uint4 memory[];
  const int in_block = blockDim.x * blockDim.y, pitch = sizeof...(K) * in_block, stride = threads * N;
  uint4* const places[] = {memory + K * in_block + threadIdx.y * blockDim.x + threadIdx.x...};
  int64_t first = 0;
  int count = 0;
  const auto fetch = [&](int part) {
    const int length = plan.kept * stride;
    first = head + own * N + int64_t(part) * length;
    count = first >= end ? 0 : end - first >= length ? plan.kept : unsigned(end - first + stride - 1) / stride;
    const auto start = [&](int from, int to) {
      (keep_packs(places[K] + from * pitch, pitch, x[K] + (first + from * stride) * inputs[K].step, inputs[K].step,
                  threads, to - from), ...);
      end_copy_group();
    };
    start(0, count * 2 / 3), start(count * 2 / 3, count);
    wait_for_earlier_groups();
  };
  // The work on two thirds of the packs hides the wait for the rest. Fetching the next row meanwhile measured slower.
  const auto for_each_pack = [&](auto visit) {
#pragma unroll 1
    for (int i = 0, stop = count * 2 / 3; i < count; stop = count) {
#pragma unroll 2
      for (; i < stop; ++i) {
        visit(y + first + i * stride, load_pack<N>(reinterpret_cast<const T*>(places[K] + i * pitch))...);
      }
      wait_for_copies();
    }
  };

  const auto combine = [&](auto a, auto b) { return formula.combine(a, b); };
  decltype(summary_of_one(formula, loose_x[K]...)) summary{};
#pragma unroll 1
  for (int part = plan.parts - 1; part >= 0; --part) {
    fetch(part);
    for_each_pack([&](T*, auto... stored) { summary = combine(summary, summary_of(0, formula, widen(stored)...)); });
  }
  if (loose < width) summary = combine(summary, summary_of_one(formula, loose_x[K]...));
  summary = blockDim.x <= 32 ? over_warp(summary, combine, blockDim.x) : over_block(summary, combine);
  if (plan.blocks > 1) summary = over_cluster(summary, combine, plan.blocks);

  const auto result = formula.finish(summary, plan.width);
  if (loose < width) store_one(y + loose, result(widen(loose_x[K])...));
#pragma unroll 1
  for (int part = 0; part < plan.parts; ++part) {
    if (part > 0) fetch(part);
    for_each_pack([&](T* to, auto... stored) { store_pack(to, map_stored(result, stored...)); });
  }
}

// For rows along the last dimension of a contiguous y. It reads a row once, keeps it in shared memory while it is
// summarised, and writes it once.
template <class Formula, class T, class... Inputs>
__global__ void __launch_bounds__(most_row_threads, 2)
    row_kernel(Formula formula, T* y, RowPlan plan, Inputs... x) {
  const Rows<const T> inputs[] = {x...};
  map_row(formula, y, plan, inputs, std::index_sequence_for<Inputs...>());
}

constexpr int column_threads = 512;

// For rows along any other dimension. There it is neighbouring rows that lie side by side, so neighbouring lanes
// take those, and blockDim.y threads share each. It reads a row twice.
template <class Formula, class T, class... Inputs>
__global__ void __launch_bounds__(column_threads)
    column_kernel(Formula formula, Rows<T> y, int64_t rows, int64_t width, Inputs... x) {
  const int64_t row = thread_index() < rows ? thread_index() : 0, end = thread_index() < rows ? width : 0;
  ((x.data = x.row(row)), ...);
  using Summary = decltype(summary_of_one(formula, *x.data...));
  Summary summary{};
#pragma unroll 4
  for (int64_t i = threadIdx.y; i < end; i += blockDim.y) {
    summary = formula.combine(summary, summary_of_one(formula, x.data[i * x.step]...));
  }

  __shared__ Words<Summary> parts[column_threads];
  const unsigned own = threadIdx.y * blockDim.x + threadIdx.x;
  parts[own] = same_bits<Words<Summary>>(summary);
  for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.y >= half) continue;
    summary = formula.combine(summary, same_bits<Summary>(parts[own + half * blockDim.x]));
    parts[own] = same_bits<Words<Summary>>(summary);
  }
  __syncthreads();

  const auto result = formula.finish(same_bits<Summary>(parts[threadIdx.x]), width);
  T* const to = y.row(row);
#pragma unroll 4
  for (int64_t i = threadIdx.y; i < end; i += blockDim.y) {
    store_one(to + i * y.step, result(widen(x.data[i * x.step])...));
  }
}

}  // namespace actlab
