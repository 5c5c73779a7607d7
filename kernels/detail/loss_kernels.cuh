// The tuned kernels of cross-entropy. Forward reads the logits once. Backward reads them again and writes the gradient.
#pragma once

#include <cassert>

#include "../fast_math.cuh"
#include "../reduce.cuh"
#include "row_inputs.cuh"

namespace actlab {

// All that backward needs to know of a row. The two stay apart, since their sum would lose the second one's digits.
template <class Real>
struct alignas(2 * sizeof(Real)) LogSum {
  Real largest, log_of_sum;  // of exp(x - largest)
};

// Online softmax, as in softmax.cu.
template <class Real>
struct Running {
  Real largest = sizeof(Real) == 4 ? -FLT_MAX : -DBL_MAX, sum = 0;

  __device__ void raise_to(Real value) {
    if (value > largest) sum *= fast_exp(largest - value), largest = value;
  }
  template <int N>
  __device__ void take(const Pack<Real, N>& x) {
    raise_to(over_thread<N>([&](int k) { return x.value[k]; }, [](Real a, Real b) { return fmax(a, b); }));
    const auto add = [](Real a, Real b) { return a + b; };
    sum += over_thread<N>([&](int k) { return fast_exp(x.value[k] - largest); }, add);
  }
};

// A row is a head, a middle of aligned packs, and a tail.
struct Middle {
  int64_t start, end;

  template <class T>
  __device__ Middle(const T* row, int64_t width, bool is_dense = true) {
    start = is_dense ? min(int64_t(-uintptr_t(row) % 16 / sizeof(T)), width) : width;
    end = start + uint64_t(width - start) / pack_size<T> * pack_size<T>;
  }
  // The i-th element outside it.
  __device__ int64_t loose(int64_t i) const { return i < start ? i : i - start + end; }
};

// blockDim.x threads take a row. Its middle goes in packs, four under way at a time.
template <class T>
__global__ void log_sums_kernel(Rows<const T> logits, LogSum<Wide<T>>* results, int64_t rows, int64_t classes) {
  constexpr int N = pack_size<T>;
  const int64_t row = int64_t(blockIdx.x) * blockDim.y + threadIdx.y, width = row < rows ? classes : 0;
  const T* const x = logits.row(row < rows ? row : 0);
  const Middle middle(x, width, logits.step == 1);
  const int stride = blockDim.x * N;
  Running<Wide<T>> own;
  int64_t i = middle.start + threadIdx.x * N;
  for (; i + 3 * stride < middle.end; i += 4 * stride) {
    Stored<T, N> packs[4];
#pragma unroll
    for (int p = 0; p < 4; ++p) packs[p] = load_pack<N>(x + i + p * stride);
#pragma unroll
    for (int p = 0; p < 4; ++p) own.take(widen(packs[p]));
  }
  for (; i < middle.end; i += stride) own.take(widen(load_pack<N>(x + i)));
  for (i = threadIdx.x; middle.loose(i) < width; i += blockDim.x) {
    own.take(Pack<Wide<T>, 1>{widen(x[middle.loose(i) * logits.step])});
  }

  const auto combine = [](Running<Wide<T>> a, Running<Wide<T>> b) {
    a.raise_to(b.largest), b.raise_to(a.largest);
    return a.sum += b.sum, a;
  };
  own = blockDim.x <= 32 ? over_warp(own, combine, blockDim.x) : over_block(own, combine);
  if (threadIdx.x == 0 && row < rows) results[row] = {own.largest, log(own.sum)};
}

// What the next two kernels know of each row.
template <class Real>
struct Labelled {
  const int64_t* labels;
  const LogSum<Real>* sums;
  int64_t ignore_index, classes;
};

template <class T>
__global__ void losses_kernel(Rows<const T> logits, Labelled<Wide<T>> rows, Wide<T>* losses, int64_t count) {
  const int64_t row = thread_index();
  if (row >= count) return;
  const int64_t label = rows.labels[row], classes = rows.classes, ignore_index = rows.ignore_index;
  assert((0 <= label && label < classes) || label == ignore_index);
  const LogSum<Wide<T>> sum = rows.sums[row];
  const bool counts = label != ignore_index && uint64_t(label) < uint64_t(classes);
  losses[row] = counts ? sum.largest - widen(logits.row(row)[label * logits.step]) + sum.log_of_sum : 0;
}

constexpr int gradient_packs = 4;  // for each thread, so that finding its row is a small part of its work

// Each row comes in `pieces`, and blockDim.x threads take one.
template <class T>
__global__ void gradient_kernel(Rows<const T> logits, Labelled<Wide<T>> rows, const Wide<T>* grad_losses,
                                T* grad_logits, int64_t count, Divisor pieces) {
  constexpr int N = pack_size<T>;
  const int64_t team = int64_t(blockIdx.x) * blockDim.y + threadIdx.y, row = pieces.quotient(team);
  if (row >= count) return;
  const LogSum<Wide<T>> sum = rows.sums[row];
  const int64_t label = rows.labels[row];
  const Wide<T> scale = grad_losses[row];
  const T* const x = logits.row(row);
  T* const to = grad_logits + row * rows.classes;
  const Middle middle(to, rows.classes);
  const int stride = blockDim.x * N;
  const int64_t piece = team - row * pieces.value, first = middle.start + piece * gradient_packs * stride + threadIdx.x * N;
  const int left = min(middle.end - first, int64_t(INT32_MAX));
  const bool has_packs = logits.step == 1 && is_aligned(x + first);
  Stored<T, N> packs[gradient_packs] = {};
#pragma unroll
  for (int p = 0; p < gradient_packs; ++p) {
    const int64_t i = first + p * stride;
    if (p * stride >= left) continue;
    packs[p] = has_packs ? load_pack<N>(x + i) : gather_pack<N>(x + i * logits.step, logits.step);
  }

  const auto gradient = [&](Wide<T> x, bool is_label) {
    return scale * (fast_exp(x - sum.largest - sum.log_of_sum) - is_label);
  };
#pragma unroll
  for (int p = 0; p < gradient_packs; ++p) {
    if (p * stride >= left) break;
    Pack<Wide<T>, N> values = widen(packs[p]);
    const uint64_t place = label - first - p * stride;
    const auto each = [&](auto value_at) {
#pragma unroll
      for (int k = 0; k < N; ++k) values.value[k] = value_at(k);
    };
    if (label == rows.ignore_index) values = {};
    else if (place < N) each([&](int k) { return gradient(values.value[k], k == int(place)); });
    else each([&](int k) { return gradient(values.value[k], false); });
    store_elements(to + first + p * stride, values);
  }
  for (int64_t i = threadIdx.x; piece == 0 && middle.loose(i) < rows.classes; i += blockDim.x) {
    const int64_t column = middle.loose(i);
    to[column] = narrow<T>(label == rows.ignore_index ? 0 : gradient(widen(x[column * logits.step]), column == label));
  }
}

}  // namespace actlab
