// The formulas of row_kernels.cuh on narrow rows, where that loop's bookkeeping would take longer than the bytes do.
// blockDim.x lanes of a warp share a row.
#pragma once

#include "row_kernels.cuh"

namespace actlab {

template <int Packs, class Formula, class T, size_t... K>
__device__ void map_narrow_row(Formula formula, T* y, int64_t rows, int width, const Matrix<T>* inputs,
                               std::index_sequence<K...>) {
  constexpr int N = pack_size<T>;
  const int64_t row = int64_t(blockIdx.x) * blockDim.y + threadIdx.y;
  const T* const x[] = {inputs[K].row(row)...};
  const auto for_each_pack = [&, end = row < rows ? width : 0](auto visit) {
#pragma unroll
    for (int p = 0; p < Packs; ++p) {
      if (const int first = (p * blockDim.x + threadIdx.x) * N; first < end) visit(p, first);
    }
  };
  Stored<T, N> held[Packs][sizeof...(K)] = {};
  for_each_pack([&](int p, int first) { ((held[p][K] = load_pack<N>(x[K] + first)), ...); });

  const auto combine = [&](auto a, auto b) { return formula.combine(a, b); };
  decltype(summary_of_one(formula, *x[K]...)) summary{};
  for_each_pack([&](int p, int) {
    const auto own = summary_of(0, formula, widen(held[p][K])...);
    summary = p ? combine(summary, own) : own;
  });
  const auto result = formula.finish(over_warp(summary, combine, blockDim.x), width);
  for_each_pack([&](int p, int first) { store_elements(y + row * width + first, map_stored(result, held[p][K]...)); });
}

// For rows that are whole, aligned packs. Each lane holds so many in its registers.
template <int Packs, class Formula, class T, class... Inputs>
__global__ void narrow_row_kernel(Formula formula, T* y, int64_t rows, int width, Inputs... x) {
  const Matrix<T> inputs[] = {x...};
  map_narrow_row<Packs>(formula, y, rows, width, inputs, std::index_sequence_for<Inputs...>());
}

template <class Formula, class T, size_t... K>
__device__ void map_tile(Formula formula, T* y, int64_t rows, int width, int tile_rows, const T* const* x,
                         std::index_sequence<K...>) {
  constexpr int N = pack_size<T>;
  extern __shared__ uint4 memory[];
  T* const tiles[] = {reinterpret_cast<T*>(memory) + K * tile_rows * width...};
  const int64_t first_row = int64_t(blockIdx.x) * tile_rows, start = first_row * width;
  const int count = min(rows - first_row, int64_t(tile_rows)), length = count * width, in_packs = length / N * N;
  const int thread = threadIdx.y * blockDim.x + threadIdx.x, threads = blockDim.x * blockDim.y, loose = in_packs + thread;
#pragma unroll 1
  for (int i = thread * N; i < in_packs; i += threads * N) {
    (start_copy(reinterpret_cast<uint4*>(tiles[K] + i), x[K] + start + i), ...);
  }
  if (loose < length) ((tiles[K][loose] = x[K][start + loose]), ...);
  wait_for_copies();
  __syncthreads();

  const auto combine = [&](auto a, auto b) { return formula.combine(a, b); };
  // Where neighbouring rows start in nearly the same bank, each of the block's four warps takes every fourth.
  const int lanes = blockDim.x, warp = thread / 32;
  const bool share_banks = sizeof(T) == 2 && width > 32 && (width + 2) % 64 <= 4;
  const int own_row = share_banks ? (threadIdx.y & (blockDim.y / 4 - 1)) * 4 + warp : threadIdx.y;
#pragma unroll 1
  for (int of_block = 0; of_block < count; of_block += blockDim.y) {
    const int row = of_block + own_row, first = row * width + threadIdx.x, end = row < count ? (row + 1) * width : 0;
    const auto four_from = [&](const T* tile, int i) {
      const T* const at = tile + i;
      return Pack<Wide<T>, 4>{widen(at[0]), widen(at[lanes]), widen(at[2 * lanes]), widen(at[3 * lanes])};
    };
    decltype(summary_of_one(formula, *x[K]...)) summary{};
    int i = first;
#pragma unroll 1
    for (; i + 3 * lanes < end; i += 4 * lanes) {
      summary = combine(summary, summary_of(0, formula, four_from(tiles[K], i)...));
    }
#pragma unroll 1
    for (; i < end; i += lanes) summary = combine(summary, summary_of_one(formula, tiles[K][i]...));
    const auto result = formula.finish(over_warp(summary, combine, lanes), width);
#pragma unroll 1
    for (i = first; i + 3 * lanes < end; i += 4 * lanes) {
      const auto values = map_pack(result, four_from(tiles[K], i)...);
#pragma unroll
      for (int k = 0; k < 4; ++k) store_one(tiles[0] + i + k * lanes, values.value[k]);
    }
#pragma unroll 1
    for (; i < end; i += lanes) store_one(tiles[0] + i, result(widen(tiles[K][i])...));
  }
  __syncthreads();

#pragma unroll 1
  for (int i = thread * N; i < in_packs; i += threads * N) *reinterpret_cast<uint4*>(y + start + i) = memory[i / N];
  if (loose < length) y[start + loose] = tiles[0][loose];
}

// For contiguous rows of any length. A block moves `tile_rows` of them to shared memory and back in aligned packs,
// wherever the rows begin and end.
template <class Formula, class T, class... Inputs>
__global__ void tile_kernel(Formula formula, T* y, int64_t rows, int width, int tile_rows, Inputs... x) {
  const T* const inputs[] = {x...};
  map_tile(formula, y, rows, width, tile_rows, inputs, std::index_sequence_for<Inputs...>());
}

// False, and no launch, if the rows are too wide or lie otherwise.
template <class Formula, class T, class... Inputs>
bool launch_on_narrow_rows(Formula formula, T* y, int64_t rows, int64_t width, cudaStream_t stream, Inputs... x) {
  constexpr int N = pack_size<T>;
  if (const int64_t packs = width / N; packs <= 64 && width % N == 0 && (x.lies_in_packs() && ...)) {
    // Two lanes fill a sector. A third pack costs registers, and pays where it halves 8 lanes or more.
    const int with_two = power_of_two_for(divide_up(packs, 2), 32), with_three = power_of_two_for(divide_up(packs, 3), 32);
    const int lanes = with_three >= 4 ? with_three : std::max(with_two, 1 + (packs > 1));
    const dim3 blocks(blocks_for(rows, 128 / lanes)), threads(lanes, 128 / lanes);
    if (lanes < with_two) narrow_row_kernel<3><<<blocks, threads, 0, stream>>>(formula, y, rows, int(width), x...);
    else narrow_row_kernel<2><<<blocks, threads, 0, stream>>>(formula, y, rows, int(width), x...);
    return true;
  }
  // A tile is a multiple of N rows, and so of a pack.
  const int64_t bytes = sizeof...(x) * width * sizeof(T), tile_bytes = sizeof(T) == 2 || sizeof...(x) > 1 ? 16384 : 8192;
  const int most_rows = tile_bytes / bytes / N * N;
  if (width > 512 || most_rows == 0 || !(x.is_contiguous(width) && ...)) return false;
  const int lanes = power_of_two_for(divide_up(bytes, 128), std::min(128 / N, 32)), teams = 128 / lanes;
  const int tile_rows = most_rows < teams ? most_rows : most_rows / teams * teams;
  tile_kernel<<<blocks_for(rows, tile_rows), dim3(lanes, teams), tile_rows * bytes, stream>>>(
      formula, y, rows, int(width), tile_rows, x.data...);
  return true;
}

}  // namespace actlab
