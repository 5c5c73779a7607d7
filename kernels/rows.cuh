// Runs a formula over the rows of tensors: shares them out among threads, blocks and clusters, and launches the loop.
#pragma once

#include <stdexcept>

#include "detail/allowance.cuh"
#include "detail/narrow_rows.cuh"
#include "detail/registration.cuh"
#include "detail/row_formula.cuh"
#include "detail/row_kernels.cuh"

namespace actlab {

// So many blocks take a row, each with at most so much shared memory and so many threads.
struct RowBlocks {
  int blocks, bytes, threads;
};

// Each choice here and below measured fastest on an H100 and an H200, from 1,024 to 393,216 elements a row.
inline RowBlocks blocks_for_row(int64_t bytes, Allowance allowed) {
  const auto share = [&](int blocks_in_sm) { return allowed.shared_bytes / blocks_in_sm - 2048; };
  // Three blocks to an SM let one load while another stores. That is worth reading a sixteenth twice.
  const int64_t roughly_a_third = share(3) * 17 / 16;
  const int blocks = power_of_two_for(divide_up(bytes, roughly_a_third), allowed.cluster_blocks);
  const int64_t each = bytes / blocks;
  // But a small cluster gains more from being halved.
  if (blocks > 1 && blocks <= 8 && 2 * each <= share(2)) return {blocks / 2, share(2), 256};
  if (each <= roughly_a_third) return {blocks, share(3), 256};
  // Few of the largest clusters fit on a card at once, so half as many blocks that each fill an SM do better.
  if (each <= share(2) && blocks > 1) return {blocks / 2, share(1), most_row_threads};
  const bool fills_an_sm = each > share(2) * 11 / 8 && each <= share(1);
  return {blocks, share(fills_an_sm ? 1 : 2), most_row_threads};
}

struct RowLaunch {
  RowPlan plan;
  dim3 threads;
  int shared_bytes;
};

template <class T>
RowLaunch plan_rows(int64_t rows, int64_t width, int inputs, Allowance allowed) {
  const RowBlocks most = blocks_for_row(width * sizeof(T) * inputs, allowed);
  const int64_t packs = divide_up(width / pack_size<T>, most.blocks);
  const int64_t wanted = divide_up(packs * inputs, sizeof(T) == 2 ? 12 : 6);
  // Narrow rows share a warp. Each loose element, of at most 14, needs a lane of its own.
  const int lanes = power_of_two_for(width % pack_size<T> ? width : packs / 2, 16);
  const int across = wanted <= 16 ? lanes : std::min<int64_t>(32 * divide_up(wanted, 32), most.threads);
  const dim3 threads(across, across <= 32 ? 128 / across : 1);
  const int bytes_a_round = 16 * inputs * threads.x * threads.y;
  const int64_t rounds = std::max<int64_t>(divide_up(packs, across), 1);
  const int kept = std::min<int64_t>(rounds, std::max(most.bytes / bytes_a_round, 1));
  return {{rows, width, most.blocks, kept, int(divide_up(rounds, kept))}, threads, kept * bytes_a_round};
}

template <class Formula, class T, class... Inputs>
void launch_on_rows(Formula formula, T* y, int64_t rows, int64_t width, cudaStream_t stream, Inputs... x) {
  if (((x.starts.rank == 1) && ...) && launch_on_narrow_rows(formula, y, rows, width, stream, Matrix<T>(x)...)) return;
  const auto kernel = row_kernel<Formula, T, Inputs...>;
  const auto [plan, threads, shared_bytes] = plan_rows<T>(rows, width, sizeof...(x), allowance_for(kernel));
  const unsigned blocks = blocks_for(rows * plan.blocks, threads.y);
#ifndef EMULATOR_ARCH
  if (plan.blocks > 1) {
    ClusterLaunch launch(blocks, threads, shared_bytes, stream, plan.blocks);
    // A cluster's blocks may then share an SM, which leaves fewer places on the card empty.
    cudaLaunchAttribute attributes[] = {launch.cluster, {cudaLaunchAttributeClusterSchedulingPolicyPreference}};
    attributes[1].val.clusterSchedulingPolicyPreference = cudaClusterSchedulingPolicyLoadBalancing;
    launch.attrs = attributes, launch.numAttrs = 2;
    cudaLaunchKernelEx(&launch, kernel, formula, y, plan, x...);
    return;
  }
#endif
  row_kernel<<<blocks, threads, shared_bytes, stream>>>(formula, y, plan, x...);
}

template <class Formula, class T, class... Inputs>
void launch_on_columns(Formula formula, Rows<T> y, int64_t rows, int64_t width, cudaStream_t stream, Inputs... x) {
  dim3 threads(power_of_two_for(rows, 32));
  threads.y = power_of_two_for(width / 16, column_threads / threads.x);
  threads.x = power_of_two_for(rows, std::max(threads.x, 128 / threads.y));
  column_kernel<<<blocks_for(rows, threads.x), threads, 0, stream>>>(formula, y, rows, width, x...);
}

// A contiguous result, from inputs of any floating dtypes and layouts, which are broadcast together.
template <class Formula, class... Tensors>
Tensor map_rows(Formula formula, int64_t dim, Tensors... x) {
  Tensor y = allocate_contiguous(std::get<0>(std::tie(x...)), common_dtype({&x...}), broadcast_shape({&x...}));
  const int64_t rank = std::max<int64_t>(y.dim(), 1);
  if (dim < -rank || dim >= rank) {
    throw std::out_of_range("expected dim from " + std::to_string(-rank) + " to " + std::to_string(rank - 1) +
                            " for the shape " + shape_name(y) + ", got " + std::to_string(dim));
  }
  if (y.numel() == 0) return y;
  if (dim < 0) dim += y.dim();
  const int64_t width = y.dim() ? y.size(dim) : 1, rows = y.numel() / width;
  ((x = in_dtype(x, y.scalar_type())), ...);
  dispatch(y, [&](auto type) {
    using T = decltype(type);
    if (width == 1 || y.stride(dim) == 1) {
      launch_on_rows(formula, elements<T>(y), rows, width, current_stream(y), rows_of<const T>(x, y, dim)...);
    } else {
      launch_on_columns(formula, rows_of<T>(y, y, dim), rows, width, current_stream(y), rows_of<const T>(x, y, dim)...);
    }
  });
  return y;
}

}  // namespace actlab
