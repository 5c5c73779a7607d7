// A float32 linear layer for a few rows. Its time goes to reading the weights, so it reads them once,
// splits them in registers, and finishes each result before its only store.
#pragma once

#include <cfloat>

#include "mma.cuh"
#include "packs.cuh"

namespace actlab {

// x is rows x width, weight is features x width, and y is rows x features.
struct Linear {
  const float *x, *weight;
  float* y;
  int64_t rows, features, width;
  int64_t packed_width;  // how much of each row can be loaded 16 bytes at a time; a multiple of 16
};

// A warp takes M tiles of 16 features and N tiles of 8 rows. A block has Across such warps
// side by side, and Deep of each, which share the width between them. Sums are kept as Total.
template <int M_, int N_, int Across_, int Deep_, class Total_ = float>
struct Tiling {
  using Total = Total_;
  static constexpr int M = M_, N = N_, Across = Across_, Deep = Deep_;
  static constexpr int features = 16 * M * Across, rows = 8 * N, threads = 32 * Across * Deep;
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

// Halves of an infinity, or of a number above 1e30, make NaN.
// So a sum that is not finite is done again the plain way.
__device__ inline float plain_sum(const Linear& p, int64_t row, int64_t feature) {
  float sum = 0.0f;
  for (int64_t k = 0; k < p.width; ++k) sum = fmaf(p.x[row * p.width + k], p.weight[feature * p.width + k], sum);
  return sum;
}

template <class T, class Finish>
__global__ void __launch_bounds__(T::threads) small_batch_kernel(Linear p, Finish finish) {
  constexpr int M = T::M, N = T::N, stride = 16 * T::Deep;
  const int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4, warp = threadIdx.x / 32;
  const int deep = warp % T::Deep, across = warp / T::Deep;
  const int64_t first_feature = int64_t(blockIdx.x) * T::features, first_row = int64_t(blockIdx.y) * T::rows;

  // A lane past the edge repeats the last row, which spares the loop its guards. Its results are dropped.
  const auto start = [&](const float* matrix, int64_t row, int64_t rows) {
    return matrix + (row < rows ? row : rows - 1) * p.width + 4 * t;
  };
  const float *weight[2 * M], *x[N];
#pragma unroll
  for (int i = 0; i < 2 * M; ++i) weight[i] = start(p.weight, first_feature + 8 * (2 * M * across + i) + g, p.features);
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
  int64_t k = 16 * deep;
  const auto whole = [&](const float* row) { return widen(load_pack<4>(row + k)); };
  if (k < p.packed_width) {
    Terms<M, N> terms = gather(whole);
    for (k += stride; k < p.packed_width; k += stride) {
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
  __shared__ Total sums[T::Deep][8][T::features + 4];
#pragma unroll
  for (int n = 0; n < N; ++n) {
#pragma unroll
    for (int i = 0; i < 4 * M; ++i) {
      sums[deep][2 * t + i % 2][16 * M * across + i / 2 * 8 + g] = totals[i / 4][n][i % 4];
    }
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < 8 * T::features; i += T::threads) {
      const int own_row = i / T::features, own_feature = i % T::features;
      const int64_t row = first_row + 8 * n + own_row, feature = first_feature + own_feature;
      if (row >= p.rows || feature >= p.features) continue;
      Total total = 0;
      for (int other = 0; other < T::Deep; ++other) total += sums[other][own_row][own_feature];
      const float sum = total / (Halves<4>::scale * Halves<4>::scale);
      p.y[row * p.features + feature] = finish(fabsf(sum) <= FLT_MAX ? sum : plain_sum(p, row, feature), feature);
    }
    __syncthreads();
  }
}

}  // namespace actlab
