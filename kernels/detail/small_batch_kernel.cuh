// A float32 linear layer for a few rows. Its time goes to reading the weights, so it reads them once,
// splits them in registers, and finishes each result before its only store.
#pragma once

#include "../mma.cuh"
#include "instructions.cuh"
#include "products.cuh"

namespace actlab {

// A block takes M tiles of 16 features and N tiles of 8 rows. Its warps share the width between them,
// and keep their sums as Total.
template <int M_, int N_, class Total_ = float>
struct Tiling {
  using Total = Total_;
  static constexpr int M = M_, N = N_, warps = 8, features = 16 * M, rows = 8 * N, threads = 32 * warps;
};

// A lane's part of 16 terms of the sums. Terms may come in any order, so it takes four neighbours.
template <int M, int N>
struct Terms {
  Pack<float, 4> weight[2 * M], x[N];
};

// 16 terms of one tile's sums. Tensor cores cut digits off as they add, so the small products
// go first, and the running total is kept outside them.
template <class Total>
__device__ void add_tile(Total (&total)[4], const Halves<4> (&a)[2], const Halves<2> (&b)[2]) {
  float sum[4] = {};
  for (int step = 0; step < 2; ++step) {
    mma(sum, a[step].high, b[step].low);
    mma(sum, a[step].low, b[step].high);
  }
  for (int step = 0; step < 2; ++step) mma(sum, a[step].high, b[step].high);
  for (int i = 0; i < 4; ++i) total[i] += sum[i];
}

template <int M, int N, class Total>
__device__ void add_products(const Terms<M, N>& terms, Total (&totals)[M][N][4]) {
  Halves<2> b[N][2];
#pragma unroll
  for (int i = 0; i < 4 * N; ++i) b[i / 4][i % 4 / 2].set(i % 2, terms.x[i / 4].value[i % 4]);
#pragma unroll
  for (int m = 0; m < M; ++m) {
    Halves<4> a[2];
#pragma unroll
    for (int i = 0; i < 8; ++i) a[i / 4].set(i % 4, terms.weight[2 * m + i % 2].value[i / 2]);
#pragma unroll
    for (int n = 0; n < N; ++n) add_tile(totals[m][n], a, b[n]);
  }
}

// `packed_width`, a multiple of 16, is how much of each row can be loaded 16 bytes at a time.
template <class T>
__global__ void __launch_bounds__(T::threads) small_batch_kernel(Linear p, int64_t packed_width) {
  constexpr int M = T::M, N = T::N, stride = 16 * T::warps;
  const int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4, warp = threadIdx.x / 32;
  const int64_t first_feature = int64_t(blockIdx.x) * T::features, first_row = int64_t(blockIdx.y) * T::rows;

  // A lane past the edge repeats the last row, which spares the loop its guards. Its results are dropped.
  const auto start = [&](const Matrix& matrix, int64_t row, int64_t rows) {
    return &matrix.at(row < rows ? row : rows - 1, 4 * t);
  };
  const float *weight[2 * M], *x[N];
#pragma unroll
  for (int i = 0; i < 2 * M; ++i) weight[i] = start(p.weight, first_feature + 8 * i + g, p.features);
#pragma unroll
  for (int i = 0; i < N; ++i) x[i] = start(p.x, first_row + 8 * i + g, p.rows);
  const auto gather = [&](auto load) {
    Terms<M, N> terms;
#pragma unroll
    for (int i = 0; i < 2 * M; ++i) terms.weight[i] = load(weight[i]);
#pragma unroll
    for (int i = 0; i < N; ++i) terms.x[i] = load(x[i]);
    return terms;
  };

  using Total = typename T::Total;
  Total totals[M][N][4] = {};
  int64_t k = 16 * warp;
  const auto whole = [&](const float* row) { return load_and_prefetch(row + k); };
  if (k < packed_width) {
    Terms<M, N> terms = gather(whole);
    for (k += stride; k < packed_width; k += stride) {
      const Terms<M, N> next = gather(whole);  // under way while the tensor cores work
      add_products(terms, totals);
      terms = next;
    }
    add_products(terms, totals);
  }
  const auto with_zeros = [&](const float* row) {
    Pack<float, 4> pack;
#pragma unroll
    for (int i = 0; i < 4; ++i) pack.value[i] = k + 4 * t + i < p.width ? row[k + i] : 0.0f;
    return pack;
  };
  for (; k < p.width; k += stride) add_products(gather(with_zeros), totals);

  // The warps meet in shared memory, one tile of rows at a time.
  const int own_feature = threadIdx.x % T::features;
  __shared__ Total sums[T::warps][8][T::features + 4];
#pragma unroll
  for (int n = 0; n < N; ++n) {
#pragma unroll
    for (int i = 0; i < 4 * M; ++i) {
      sums[warp][2 * t + i % 2][i / 2 * 8 + g] = totals[i / 4][n][i % 4];
    }
    __syncthreads();
    const auto sum_at = [&](int row) -> float {
      Total total = 0;
      for (int other = 0; other < T::warps; ++other) total += sums[other][row][own_feature];
      return total / (Halves<4>::scale * Halves<4>::scale);
    };
    finish_rows<8, T>(p, first_row + 8 * n, first_feature + own_feature, sum_at);
    __syncthreads();
  }
}

}  // namespace actlab
