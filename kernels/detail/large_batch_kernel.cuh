// A float32 linear layer for many rows. Its time goes to the tensor cores, so it uses their float16 form, which is
// twice as fast. x comes already split. The weights are scaled and split in registers, 32 terms at a time.
#pragma once

#include "../mma.cuh"
#include "instructions.cuh"
#include "products.cuh"

namespace actlab {

// A warp's weights in shared memory: 32 features by 32 terms, in lines that run the way the matrix lies.
struct WeightTile {
  uint4 lines[32][8];

  // Each four lines have their packs in another order, which spreads a read over all banks.
  __device__ uint4& at(int line, int pack) { return lines[line][pack ^ line / 4]; }

  // Of a matrix that has `left` lines from `first` on, `pitch` apart and with `length` numbers left in each.
  __device__ void fetch(const float* first, int64_t pitch, int64_t left, int64_t length, bool aligned) {
    const int lane = threadIdx.x % 32;
    if (aligned && left >= 32 && length >= 32) {
      first += lane / 8 * pitch + lane % 8 * 4;
#pragma unroll
      for (int i = 0; i < 8; ++i, first += 4 * pitch) start_copy(&at(4 * i + lane / 8, lane % 8), first);
      return;
    }
#pragma unroll 4
    for (int line = 0; line < 32; ++line, first += pitch) {
      float* const to = reinterpret_cast<float*>(&at(line, lane / 4)) + lane % 4;
      if (line < left && lane < length) start_copy(to, first + lane);
      else *to = 0.0f;
    }
  }

  // Features and terms may come in any order, so a lane takes 4 and 8 neighbours, whichever way the lines run.
  template <bool by_rows>
  __device__ void read(float (&weights)[4][8], int g, int t) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const uint4 bits = by_rows ? at(4 * g + i / 2, 2 * t + i % 2) : at(8 * t + i, g);
      const auto pack = same_bits<Pack<float, 4>>(bits);
      for (int j = 0; j < 4; ++j) (by_rows ? weights[i / 2][i % 2 * 4 + j] : weights[j][i]) = pack.value[j];
    }
  }
};

// A lane's weights as the tensor cores take them: two tiles of 16 features, by two steps of 16 terms.
struct SplitWeights {
  uint32_t high[2][2][4], low[2][2][4];
  float unscale[4];

  __device__ void set(const float (&weights)[4][8]) {
#pragma unroll
    for (int feature = 0; feature < 4; ++feature) {
      float largest = 0x1p-112f;  // so that the scale is finite
#pragma unroll
      for (int term = 0; term < 8; ++term) largest = fmaxf(largest, fabsf(weights[feature][term]));
      for (int lane : {1, 2}) largest = fmaxf(largest, __shfl_xor_sync(0xffffffff, largest, lane));
      // Powers of two, from the bits of the exponent. They bring the largest to between 2^14 and 2^15.
      const uint32_t shift = (__float_as_uint(largest) & 0x7f800000) - (14 << 23);
      const float scale = __uint_as_float((254 << 23) - shift);
      unscale[feature] = __uint_as_float(shift);
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const float a = weights[feature][2 * pair] * scale, b = weights[feature][2 * pair + 1] * scale;
        const __half2 rounded = __floats2half2_rn(a, b);
        const float rest_of_a = a - __low2float(rounded), rest_of_b = b - __high2float(rounded);
        const int m = feature / 2, step = pair / 2, place = pair % 2 * 2 + feature % 2;
        high[m][step][place] = same_bits<uint32_t>(rounded);
        low[m][step][place] = same_bits<uint32_t>(__floats2half2_rn(rest_of_a * low_scale, rest_of_b * low_scale));
      }
    }
  }

  // 32 terms of a tile of 8 rows. As in the small kernel, the small products go first and the totals stay outside.
  __device__ void add_products(float (&totals)[2][4], uint4 x_high, uint4 x_low) const {
    float sums[2][4] = {};
    const auto multiply = [&](const uint32_t (&a)[2][2][4], uint4 b) {
      for (int m = 0; m < 2; ++m) mma_pairs(sums[m], a[m][0], b.x, b.y);
      for (int m = 0; m < 2; ++m) mma_pairs(sums[m], a[m][1], b.z, b.w);
    };
    multiply(high, x_low);
    multiply(low, x_high);
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[i / 4][i % 4] /= low_scale;
    multiply(high, x_high);
#pragma unroll
    for (int i = 0; i < 8; ++i) totals[i / 4][i % 4] += sums[i / 4][i % 4] * unscale[i / 2];
  }
};

// x as split_rows leaves it: each row is [high | low], times 2^exponent.
struct SplitRows {
  const uint4* halves;
  const int* exponents;
  int64_t packs;  // in each half of a row
};

// A warp takes 32 features and N tiles of 8 rows. A block has Across such warps side by side,
// and Deep of each, which share the width between them. An SM holds so many Blocks.
template <int N_, int Across_, int Deep_, int Blocks_>
struct LargeTiling {
  static constexpr int N = N_, Across = Across_, Deep = Deep_, Blocks = Blocks_;
  static constexpr int features = 32 * Across, rows = 8 * N, threads = 32 * Across * Deep;

  struct Operands {
    uint4 x[2][Deep][N][2][32];  // two stages of 32 terms a warp, high and low, in the order of its lanes
    WeightTile weights[Across * Deep];
  };
  union Shared {
    Operands operands;
    Pack<float, 4> sums[Deep][32][features / 4 + 1];
  };
};

template <class T>
__global__ void __launch_bounds__(T::threads, T::Blocks)
    large_batch_kernel(Linear p, SplitRows x, bool aligned) {
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<typename T::Shared*>(memory);
  auto& stages = shared.operands.x;
  const int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4, warp = threadIdx.x / 32;
  const int deep = warp % T::Deep, across = warp / T::Deep;
  // Blocks that start together share their weights, which the L2 then fetches once.
  const unsigned row_tiles = (p.rows + T::rows - 1) / T::rows;
  const int first_row = blockIdx.x % row_tiles * T::rows, first_feature = blockIdx.x / row_tiles * T::features;
  const bool by_rows = p.weight.column_step == 1;
  WeightTile& weights = shared.operands.weights[warp];

  // Rows past the edge are not fetched. Whatever comes of them stays in their own results, which are dropped.
  const int rows = p.rows;
  const auto fetch = [&](int step) {
    const int k = 32 * (step * T::Deep + deep), feature = first_feature + 32 * across;
#pragma unroll
    for (int i = 0; i < T::N / T::Across; ++i) {
      const int n = i * T::Across + across, row = first_row + 8 * n + g;
      const uint4* from = x.halves + (k / 8 + t) + int64_t(row) * int(2 * x.packs);
      if (row < rows) start_copy(&stages[step % 2][deep][n][0][lane], from);
      if (row < rows) start_copy(&stages[step % 2][deep][n][1][lane], from + x.packs);
    }
    const int features = p.features - feature, terms = p.width - k;
    weights.fetch(&p.weight.at(feature, k), by_rows ? p.weight.row_step : p.weight.column_step,
                  by_rows ? features : terms, by_rows ? terms : features, aligned);
  };

  float totals[T::N][2][4] = {};
  const int steps = (p.width + 32 * T::Deep - 1) / (32 * T::Deep);
  fetch(0);
  for (int step = 0; step < steps; ++step) {
    wait_for_copies();
    __syncthreads();
    float own[4][8];
    if (by_rows) weights.read<true>(own, g, t);
    else weights.read<false>(own, g, t);
    __syncwarp();
    if (step + 1 < steps) fetch(step + 1);  // under way while the tensor cores work
    SplitWeights split;
    split.set(own);
    const auto& tiles = stages[step % 2][deep];
#pragma unroll
    for (int n = 0; n < T::N; ++n) split.add_products(totals[n], tiles[n][0][lane], tiles[n][1][lane]);
  }

  // The warps meet in shared memory, 32 rows at a time.
  auto& sums = shared.sums;
  const int feature = threadIdx.x % T::features;
#pragma unroll
  for (int first = 0; first < T::rows; first += 32) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = i / 2 * 8 + 2 * t + i % 2, exponent = -x.exponents[min(first_row + first + row, rows - 1)];
      // Two factors, because for a tiny row the whole power of two is too small for a float.
      const auto power_of_two = [](int power) { return __int_as_float((127 + power) << 23); };
      const float one = power_of_two(exponent / 2), other = power_of_two(exponent - exponent / 2);
      Pack<float, 4> four;
      for (int j = 0; j < 4; ++j) four.value[j] = totals[first / 8 + i / 2][j / 2][j % 2 * 2 + i % 2] * one * other;
      sums[deep][row][8 * across + g] = four;
    }
    __syncthreads();
    const auto sum_at = [&](int row) {
      float total = 0.0f;
      for (int other = 0; other < T::Deep; ++other) total += sums[other][row][feature / 4].value[feature % 4];
      return total;
    };
    finish_rows<32, T>(p, first_row + first, first_feature + feature, sum_at);
  }
}

}  // namespace actlab
