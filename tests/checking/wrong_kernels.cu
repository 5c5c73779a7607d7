// Kernels with one bug each, named in the comment above it. test_wrong_kernels.py launches and checks them.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstdint>

// What follows, up to the first kernel, is right.
#define EACH(i, n) \
  for (int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; i < n; i += int64_t(gridDim.x) * blockDim.x)
#define COLUMNS(c) for (int c = threadIdx.x; c < width; c += blockDim.x)
#define TO_ROW(pointer) pointer += int64_t(blockIdx.x) * width

constexpr int THREADS = 64;  // for each row
constexpr int TILE = 16;
constexpr unsigned ALL = 0xffffffff;

__device__ float logistic(float x) { return 1 / (1 + expf(-x)); }
__device__ float4 twice(float4 v) { return make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w); }

__device__ float block_reduce(float value, bool is_max) {
  __shared__ float parts[THREADS];
  const int t = threadIdx.x;
  parts[t] = value;
  __syncthreads();
  for (int half = THREADS / 2; half > 0; half /= 2) {
    if (t < half) parts[t] = is_max ? fmaxf(parts[t], parts[t + half]) : parts[t] + parts[t + half];
    __syncthreads();
  }
  value = parts[0];
  __syncthreads();
  return value;
}
__device__ float block_sum(float value) { return block_reduce(value, false); }
__device__ float block_max(float value) { return block_reduce(value, true); }

__device__ float my_sum(const float* row, int width) {
  float sum = 0;
  COLUMNS(c) sum += row[c];
  return sum;
}
__device__ float row_max(const float* row, int width) {
  float most = -INFINITY;
  COLUMNS(c) most = fmaxf(most, row[c]);
  return block_max(most);
}
__device__ float squares_about(float centre, const float* row, int width) {
  float sum = 0;
  COLUMNS(c) sum += (row[c] - centre) * (row[c] - centre);
  return block_sum(sum);
}

// ---- Formulas and constants

// 0.044715 has lost a zero.
__global__ void gelu_constant(const float* x, float* y, int64_t n) {
  EACH(i, n) y[i] = 0.5f * x[i] * (1 + tanhf(0.7978845608f * (x[i] + 0.44715f * x[i] * x[i] * x[i])));
}
// The tanh form, where the exact GELU was asked for.
__global__ void gelu_other_form(const float* x, float* y, int64_t n) {
  EACH(i, n) y[i] = 0.5f * x[i] * (1 + tanhf(0.7978845608f * (x[i] + 0.044715f * x[i] * x[i] * x[i])));
}
// exp(x) for exp(-x).
__global__ void sigmoid_sign(const float* x, float* y, int64_t n) { EACH(i, n) y[i] = 1 / (1 + expf(x[i])); }
// The slope is 0.1, not 0.01.
__global__ void leaky_slope(const float* x, float* y, int64_t n) { EACH(i, n) y[i] = x[i] > 0 ? x[i] : 0.1f * x[i]; }
// 1 / 6 is an integer division.
__global__ void hardsigmoid_integer(const float* x, float* y, int64_t n) {
  EACH(i, n) y[i] = fminf(fmaxf(x[i] * (1 / 6) + 0.5f, 0.0f), 1.0f);
}
// The scale is missing from the positive branch.
__global__ void selu_scale(const float* x, float* y, int64_t n) {
  EACH(i, n) y[i] = x[i] > 0 ? x[i] : 1.050700987f * 1.673263242f * expm1f(x[i]);
}
// No upper limit.
__global__ void relu6_unlimited(const float* x, float* y, int64_t n) { EACH(i, n) y[i] = fmaxf(x[i], 0.0f); }
// roundf takes a half away from zero, not to the even neighbour.
__global__ void round_ties(const float* x, float* y, int64_t n) { EACH(i, n) y[i] = roundf(x[i]); }
// The activation is applied to `up`.
__global__ void swiglu_swapped(const float* gate, const float* up, float* y, int64_t n) {
  EACH(i, n) y[i] = up[i] * logistic(up[i]) * gate[i];
}
// `gate` is read twice, and `up` never.
__global__ void swiglu_ignored(const float* gate, const float* up, float* y, int64_t n) {
  EACH(i, n) y[i] = gate[i] * logistic(gate[i]) * gate[i];
}

// ---- Special values

// exp overflows above 88.
__global__ void softplus_overflow(const float* x, float* y, int64_t n) { EACH(i, n) y[i] = log1pf(expf(x[i])); }
// Infinity over infinity above 44.
__global__ void tanh_overflow(const float* x, float* y, int64_t n) {
  EACH(i, n) y[i] = expm1f(2 * x[i]) / (expm1f(2 * x[i]) + 2);
}
// exp(x) - 1 cancels near zero.
__global__ void elu_cancels(const float* x, float* y, int64_t n) { EACH(i, n) y[i] = x[i] > 0 ? x[i] : expf(x[i]) - 1; }
// fmaxf drops a NaN.
__global__ void relu_drops_nan(const float* x, float* y, int64_t n) { EACH(i, n) y[i] = fmaxf(x[i], 0.0f); }

// ---- Guards, tails and indices

// No guard.
__global__ void no_guard(const float* x, float* y, int64_t n) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  y[i] = 2 * x[i];
}
// <= for <.
__global__ void guard_inclusive(const float* x, float* y, int64_t n) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i <= n) y[i] = 2 * x[i];
}
// Its launcher rounds the number of blocks down.
__global__ void grid_rounded_down(const float* x, float* y, int64_t n) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
// Its launcher caps the grid at 1,024 blocks, and there is no loop.
__global__ void grid_capped(const float* x, float* y, int64_t n) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
// The block is left out of the index.
__global__ void block_forgotten(const float* x, float* y, int64_t n) {
  const int64_t i = threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
// gridDim for blockDim.
__global__ void grid_for_block(const float* x, float* y, int64_t n) {
  const int64_t i = int64_t(blockIdx.x) * gridDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
// Every block reads the first block's input.
__global__ void reads_first_block(const float* x, float* y, int64_t n) { EACH(i, n) y[i] = 2 * x[threadIdx.x]; }
// A 32-bit index.
__global__ void narrow_index(const float* x, float* y, int64_t n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
// += into a fresh output.
__global__ void adds_to_output(const float* x, float* y, int64_t n) { EACH(i, n) y[i] += 2 * x[i]; }
// No else: nothing is written for a negative x.
__global__ void relu_no_else(const float* x, float* y, int64_t n) { EACH(i, n) if (x[i] > 0) y[i] = x[i]; }
// The input serves as scratch space.
__global__ void overwrites_input(float* x, float* y, int64_t n) { EACH(i, n) y[i] = x[i] *= 2; }
// The bias is indexed by the row.
__global__ void bias_by_row(const float* x, const float* bias, float* y, int width) {
  TO_ROW(x), TO_ROW(y);
  COLUMNS(c) y[c] = x[c] + bias[blockIdx.x % width];
}

// ---- float4

// No tail.
__global__ void float4_no_tail(const float* x, float* y, int64_t n) {
  EACH(i, n / 4) ((float4*)y)[i] = twice(((const float4*)x)[i]);
}
// .z for .w.
__global__ void float4_component(const float* x, float* y, int64_t n) {
  EACH(i, n / 4) {
    const float4 v = ((const float4*)x)[i];
    ((float4*)y)[i] = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.z);
  }
  EACH(i, n % 4) y[n - 1 - i] = 2 * x[n - 1 - i];
}
// Takes for granted that x is aligned to 16 bytes.
__global__ void float4_unaligned(const float* x, float* y, int64_t n) {
  EACH(i, n / 4) ((float4*)y)[i] = twice(((const float4*)x)[i]);
  EACH(i, n % 4) y[n - 1 - i] = 2 * x[n - 1 - i];
}

// ---- Rows

// The maximum is not subtracted.
__global__ void softmax_no_max(const float* x, float* y, int width) {
  TO_ROW(x), TO_ROW(y);
  float sum = 0;
  COLUMNS(c) sum += expf(x[c]);
  sum = block_sum(sum);
  COLUMNS(c) y[c] = expf(x[c]) / sum;
}
// Each thread divides by its own part of the sum.
__global__ void softmax_own_sum(const float* x, float* y, int width) {
  TO_ROW(x), TO_ROW(y);
  float most = row_max(x, width), sum = 0;
  COLUMNS(c) sum += expf(x[c] - most);
  COLUMNS(c) y[c] = expf(x[c] - most) / sum;
}
// The running sum is not rescaled when the maximum grows.
__global__ void softmax_online(const float* x, float* y, int width) {
  TO_ROW(x), TO_ROW(y);
  float mine = -3e38f, sum = 0;
  COLUMNS(c) mine = fmaxf(mine, x[c]), sum += expf(x[c] - mine);
  const float most = block_max(mine);
  sum = block_sum(sum * expf(mine - most));
  COLUMNS(c) y[c] = expf(x[c] - most) / sum;
}
// The logarithm of a probability that has underflowed.
__global__ void log_softmax_underflow(const float* x, float* y, int width) {
  TO_ROW(x), TO_ROW(y);
  float most = row_max(x, width), sum = 0;
  COLUMNS(c) sum += expf(x[c] - most);
  sum = block_sum(sum);
  COLUMNS(c) y[c] = logf(expf(x[c] - most) / sum);
}
// The maximum starts at 0.
__global__ void max_from_zero(const float* x, float* y, int width) {
  TO_ROW(x);
  float most = 0;
  COLUMNS(c) most = fmaxf(most, x[c]);
  most = block_max(most);
  if (threadIdx.x == 0) y[blockIdx.x] = most;
}
// No loop: columns beyond the block's size are left out.
__global__ void sum_one_a_thread(const float* x, float* y, int width) {
  TO_ROW(x);
  const float sum = block_sum(threadIdx.x < width ? x[threadIdx.x] : 0);
  if (threadIdx.x == 0) y[blockIdx.x] = sum;
}
// Divides by the block's size, not by the width.
__global__ void mean_by_block(const float* x, float* y, int width) {
  const float sum = block_sum(my_sum(TO_ROW(x), width));
  if (threadIdx.x == 0) y[blockIdx.x] = sum / blockDim.x;
}
// The sum is not initialised.
__global__ void sum_uninitialised(const float* x, float* y, int width) {
  TO_ROW(x);
  float sum;
  COLUMNS(c) sum += x[c];
  sum = block_sum(sum);
  if (threadIdx.x == 0) y[blockIdx.x] = sum;
}
// A local array holds four values a thread, so rows of over 256 overrun it.
__global__ void local_overrun(const float* x, float* y, int width) {
  TO_ROW(x), TO_ROW(y);
  float kept[4], sum = 0;
  COLUMNS(c) sum += kept[c / THREADS] = x[c];
  const float mean = block_sum(sum) / width;
  COLUMNS(c) y[c] = kept[c / THREADS] - mean;
}
// A shared array holds rows of up to 1,024.
__global__ void shared_overrun(const float* x, float* y, int width) {
  TO_ROW(x), TO_ROW(y);
  __shared__ float kept[1024];
  COLUMNS(c) kept[c] = x[c];
  const float mean = block_sum(my_sum(x, width)) / width;
  COLUMNS(c) y[c] = kept[c] - mean;
}
// No epsilon.
__global__ void rms_no_epsilon(const float* x, const float* weight, float* y, int width) {
  const float scale = rsqrtf(squares_about(0, TO_ROW(x), width) / width);
  TO_ROW(y);
  COLUMNS(c) y[c] = x[c] * scale * weight[c];
}
// The epsilon is outside the root.
__global__ void rms_epsilon_outside(const float* x, const float* weight, float* y, int width) {
  const float root = sqrtf(squares_about(0, TO_ROW(x), width) / width) + 1e-6f;
  TO_ROW(y);
  COLUMNS(c) y[c] = x[c] / root * weight[c];
}
// The weight is not used.
__global__ void rms_no_weight(const float* x, const float* weight, float* y, int width) {
  const float scale = rsqrtf(squares_about(0, TO_ROW(x), width) / width + 1e-6f);
  TO_ROW(y);
  COLUMNS(c) y[c] = x[c] * scale;
}
// The variance is divided by width - 1.
__global__ void norm_unbiased(const float* x, float* y, int width) {
  TO_ROW(x), TO_ROW(y);
  const float mean = block_sum(my_sum(x, width)) / width;
  const float scale = rsqrtf(squares_about(mean, x, width) / max(width - 1, 1) + 1e-5f);
  COLUMNS(c) y[c] = (x[c] - mean) * scale;
}
// The variance is the mean square less the squared mean, which cancels.
__global__ void norm_cancels(const float* x, float* y, int width) {
  TO_ROW(x), TO_ROW(y);
  const float mean = block_sum(my_sum(x, width)) / width;
  const float scale = rsqrtf(squares_about(0, x, width) / width - mean * mean + 1e-5f);
  COLUMNS(c) y[c] = (x[c] - mean) * scale;
}

// ---- Shared memory, barriers, shuffles, atomics and fences: all sum each row

// __shared__ is forgotten.
__global__ void not_shared(const float* x, float* y, int width) {
  float parts[THREADS];
  parts[threadIdx.x] = my_sum(TO_ROW(x), width);
  for (int half = THREADS / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
  }
  if (threadIdx.x == 0) y[blockIdx.x] = parts[0];
}
// No barrier between the rounds.
__global__ void no_barrier(const float* x, float* y, int width) {
  __shared__ float parts[THREADS];
  parts[threadIdx.x] = my_sum(TO_ROW(x), width);
  __syncthreads();
  for (int half = THREADS / 2; half > 0; half /= 2)
    if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
  if (threadIdx.x == 0) y[blockIdx.x] = parts[0];
}
// The barrier is inside the if.
__global__ void barrier_in_if(const float* x, float* y, int width) {
  __shared__ float parts[THREADS];
  parts[threadIdx.x] = my_sum(TO_ROW(x), width);
  __syncthreads();
  for (int half = THREADS / 2; half > 0; half /= 2)
    if (threadIdx.x < half) {
      parts[threadIdx.x] += parts[threadIdx.x + half];
      __syncthreads();
    }
  if (threadIdx.x == 0) y[blockIdx.x] = parts[0];
}
// The last warp is trusted to run in lockstep.
__global__ void lockstep_warp(const float* x, float* y, int width) {
  __shared__ float parts[THREADS];
  parts[threadIdx.x] = my_sum(TO_ROW(x), width);
  __syncthreads();
  volatile float* seen = parts;
  if (threadIdx.x < 32)
    for (int half = 32; half > 0; half /= 2) seen[threadIdx.x] = seen[threadIdx.x] + seen[threadIdx.x + half];
  if (threadIdx.x == 0) y[blockIdx.x] = seen[0];
}
// The tree stops a round early.
__global__ void tree_stops_early(const float* x, float* y, int width) {
  __shared__ float parts[THREADS];
  parts[threadIdx.x] = my_sum(TO_ROW(x), width);
  for (int half = THREADS / 2; half > 1; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
  }
  if (threadIdx.x == 0) y[blockIdx.x] = parts[0];
}
// The shared total is never set to zero.
__global__ void shared_not_zeroed(const float* x, float* y, int width) {
  __shared__ float total;
  atomicAdd(&total, my_sum(TO_ROW(x), width));
  __syncthreads();
  if (threadIdx.x == 0) y[blockIdx.x] = total;
}
// Its launcher gives the number of floats, not of bytes.
__global__ void shared_too_small(const float* x, float* y, int width) {
  extern __shared__ float given[];
  given[threadIdx.x] = my_sum(TO_ROW(x), width);
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int t = 1; t < THREADS; ++t) given[0] += given[t];
  y[blockIdx.x] = given[0];
}
// Shuffles sum a warp, but the block has two.
__global__ void one_warp_only(const float* x, float* y, int width) {
  float sum = my_sum(TO_ROW(x), width);
  for (int by = 16; by > 0; by /= 2) sum += __shfl_down_sync(ALL, sum, by);
  if (threadIdx.x == 0) y[blockIdx.x] = sum;
}
// The mask has 16 bits.
__global__ void short_mask(const float* x, float* y, int width) {
  float sum = my_sum(TO_ROW(x), width);
  for (int by = 16; by > 0; by /= 2) sum += __shfl_down_sync(0xffff, sum, by);
  sum = block_sum(threadIdx.x % 32 == 0 ? sum : 0);
  if (threadIdx.x == 0) y[blockIdx.x] = sum;
}
// Lanes without a column return before the shuffles. One warp a row.
__global__ void shuffle_after_return(const float* x, float* y, int width) {
  if (threadIdx.x >= width) return;
  float sum = my_sum(TO_ROW(x), width);
  for (int by = 16; by > 0; by /= 2) sum += __shfl_down_sync(ALL, sum, by);
  if (threadIdx.x == 0) y[blockIdx.x] = sum;
}
// Only lane 0 has the sum after shuffles down, yet all subtract the mean. One warp a row.
__global__ void shuffle_no_broadcast(const float* x, float* y, int width) {
  float sum = my_sum(TO_ROW(x), width);
  for (int by = 16; by > 0; by /= 2) sum += __shfl_down_sync(ALL, sum, by);
  TO_ROW(y);
  COLUMNS(c) y[c] = x[c] - sum / width;
}
// += for atomicAdd.
__global__ void no_atomic(const float* x, float* y, int width) { y[blockIdx.x] += my_sum(TO_ROW(x), width); }
// Its launcher does not zero the output.
__global__ void atomic_into_empty(const float* x, float* y, int width) {
  atomicAdd(&y[blockIdx.x], my_sum(TO_ROW(x), width));
}
// The last block adds up the parts of the whole tensor, and no fence comes before the ticket.
__global__ void no_fence(const float* x, float* parts, int* tickets, float* y, int64_t n) {
  float sum = 0;
  EACH(i, n) sum += x[i];
  sum = block_sum(sum);
  if (threadIdx.x > 0) return;
  parts[blockIdx.x] = sum;
  if (atomicAdd(tickets, 1) != gridDim.x - 1) return;
  *y = 0;
  for (int block = 0; block < gridDim.x; ++block) *y += parts[block];
}
// Block 0 adds up the parts of the whole tensor, as if __syncthreads() waited for the grid.
__global__ void barrier_for_grid(const float* x, float* parts, int* tickets, float* y, int64_t n) {
  float sum = 0;
  EACH(i, n) sum += x[i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) parts[blockIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x > 0 || blockIdx.x > 0) return;
  *y = 0;
  for (int block = 0; block < gridDim.x; ++block) *y += parts[block];
}

// ---- Matrices: c (m × n) = a (m × k) b (k × n)

#define ROW_AND_COLUMN \
  const int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * TILE + ty, column = blockIdx.x * TILE + tx

// The last, partial tile along k is dropped.
__global__ void product_last_tile(const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  ROW_AND_COLUMN;
  float sum = 0;
  for (int t = 0; t < k / TILE; ++t) {
    left[ty][tx] = row < m ? a[row * k + t * TILE + tx] : 0;
    right[ty][tx] = column < n ? b[(t * TILE + ty) * n + column] : 0;
    __syncthreads();
    for (int j = 0; j < TILE; ++j) sum += left[ty][j] * right[j][tx];
    __syncthreads();
  }
  if (row < m && column < n) c[row * n + column] = sum;
}
// No barrier before the next tile is loaded.
__global__ void product_one_barrier(const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  ROW_AND_COLUMN;
  float sum = 0;
  for (int start = 0; start < k; start += TILE) {
    left[ty][tx] = row < m && start + tx < k ? a[row * k + start + tx] : 0;
    right[ty][tx] = column < n && start + ty < k ? b[(start + ty) * n + column] : 0;
    __syncthreads();
    for (int j = 0; j < TILE; ++j) sum += left[ty][j] * right[j][tx];
  }
  if (row < m && column < n) c[row * n + column] = sum;
}
// m for n as the length of a row of c.
__global__ void product_m_for_n(const float* a, const float* b, float* c, int m, int n, int k) {
  ROW_AND_COLUMN;
  if (row >= m || column >= n) return;
  float sum = 0;
  for (int j = 0; j < k; ++j) sum += a[row * k + j] * b[j * n + column];
  c[row * m + column] = sum;
}
// b is read as if it were transposed.
__global__ void product_b_transposed(const float* a, const float* b, float* c, int m, int n, int k) {
  ROW_AND_COLUMN;
  if (row >= m || column >= n) return;
  float sum = 0;
  for (int j = 0; j < k; ++j) sum += a[row * k + j] * b[column * k + j];
  c[row * n + column] = sum;
}
// Each tile is transposed, but stays where it was.
__global__ void transpose_in_tiles(const float* x, float* y, int m, int n) {
  __shared__ float tile[TILE][TILE + 1];
  ROW_AND_COLUMN;
  tile[ty][tx] = row < m && column < n ? x[row * n + column] : 0;
  __syncthreads();
  if (row < n && column < m) y[row * m + column] = tile[tx][ty];
}

// ---- Integers

// ++ for atomicAdd.
__global__ void histogram_no_atomic(const int64_t* values, int64_t* counts, int64_t n) {
  EACH(i, n) ++counts[values[i]];
}
// The last of the 16 bins is left out.
__global__ void histogram_last_bin(const int64_t* values, int64_t* counts, int64_t n) {
  EACH(i, n) if (values[i] < 15) atomicAdd((unsigned long long*)&counts[values[i]], 1ull);
}
// int64 indices are read as int32.
__global__ void embedding_int32(const float* table, const void* indices, float* y, int width) {
  TO_ROW(y);
  COLUMNS(c) y[c] = table[((const int*)indices)[blockIdx.x] * width + c];
}
// The label is counted from the start of the tensor, not of the row.
__global__ void loss_first_row(const float* logits, const int64_t* labels, float* y, int width) {
  const float* row = logits + int64_t(blockIdx.x) * width;
  float most = row_max(row, width), sum = 0;
  COLUMNS(c) sum += expf(row[c] - most);
  sum = block_sum(sum);
  if (threadIdx.x == 0) y[blockIdx.x] = logf(sum) + (most - logits[labels[blockIdx.x]]);
}

// ---- Convolutions of each row with three taps, padded with zeros

// The taps are reversed.
__global__ void convolution_flipped(const float* x, const float* taps, float* y, int width) {
  TO_ROW(x), TO_ROW(y);
  COLUMNS(c) y[c] = (c > 0 ? x[c - 1] : 0) * taps[2] + x[c] * taps[1] + (c + 1 < width ? x[c + 1] : 0) * taps[0];
}
// The edge is repeated in place of the zeros.
__global__ void convolution_clamped(const float* x, const float* taps, float* y, int width) {
  TO_ROW(x), TO_ROW(y);
  COLUMNS(c) y[c] = x[max(c - 1, 0)] * taps[0] + x[c] * taps[1] + x[min(c + 1, width - 1)] * taps[2];
}

// ---- Backward

// The term from the product rule is missing.
__global__ void silu_backward_term(const float* grad, const float* x, float* out, int64_t n) {
  EACH(i, n) out[i] = grad[i] * logistic(x[i]);
}
// The incoming gradient is not used.
__global__ void tanh_backward_no_chain(const float* grad, const float* x, float* out, int64_t n) {
  EACH(i, n) out[i] = 1 - tanhf(x[i]) * tanhf(x[i]);
}
// Written for the result, but given the input.
__global__ void sigmoid_backward_input(const float* grad, const float* y, float* out, int64_t n) {
  EACH(i, n) out[i] = grad[i] * y[i] * (1 - y[i]);
}
// >= for >, which matters only at 0.
__global__ void relu_backward_at_zero(const float* grad, const float* x, float* out, int64_t n) {
  EACH(i, n) out[i] = x[i] >= 0 ? grad[i] : 0;
}
// 0 / 0 at 0.
__global__ void abs_backward_at_zero(const float* grad, const float* x, float* out, int64_t n) {
  EACH(i, n) out[i] = grad[i] * x[i] / fabsf(x[i]);
}
// Takes the gradient for contiguous. One launcher lets a transposed one through, the other an expanded one.
__global__ void sin_backward_dense(const float* grad, const float* x, float* out, int64_t n) {
  EACH(i, n) out[i] = grad[i] * cosf(x[i]);
}

// ---- Views and 16 bits

// Its launcher lets a transposed x through, and gives a contiguous result.
__global__ void memory_order(const float* x, float* y, int64_t n) { EACH(i, n) y[i] = 2 * x[i]; }
// One stride for all rows, which x[:, :2] of three dimensions does not have.
__global__ void one_row_stride(const float* x, float* y, int width, int64_t stride) {
  TO_ROW(y);
  COLUMNS(c) y[c] = 2 * x[blockIdx.x * stride + c];
}
// bfloat16 is read and written as float16.
__global__ void bfloat16_as_half(const void* x, void* y, int64_t n, int bytes) {
  if (bytes == 4) EACH(i, n)((float*)y)[i] = tanhf(((const float*)x)[i]);
  else EACH(i, n)((__half*)y)[i] = __float2half(tanhf(__half2float(((const __half*)x)[i])));
}
// The sum is kept in float16. One thread a row.
__global__ void sum_in_half(const __half* x, __half* y, int width) {
  TO_ROW(x);
  __half sum = __float2half(0);
  for (int c = 0; c < width; ++c) sum = __hadd(sum, x[c]);
  y[blockIdx.x] = sum;
}
// The squares are taken in float16, and overflow from 256 on.
__global__ void square_in_half(const __half* x, __half* y, int width) {
  TO_ROW(x), TO_ROW(y);
  float sum = 0;
  COLUMNS(c) sum += __half2float(__hmul(x[c], x[c]));
  const float scale = rsqrtf(block_sum(sum) / width + 1e-6f);
  COLUMNS(c) y[c] = __float2half(__half2float(x[c]) * scale);
}
// A float32 result is rounded to float16 on the way.
__global__ void through_half(const float* x, float* y, int64_t n) {
  EACH(i, n) y[i] = __half2float(__float2half(logistic(x[i])));
}
