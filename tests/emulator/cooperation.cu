// Small kernels that must give the same answers on the emulator and on a GPU.
#include "packs.cuh"
#include "detail/registration.cuh"

__global__ void transpose_kernel(const float* x, float* y, int size) {
  __shared__ float tile[8][9];
  const int column = blockIdx.x * 8, row = blockIdx.y * 8, plane = blockIdx.z * size * size;
  tile[threadIdx.y][threadIdx.x] = x[plane + (row + threadIdx.y) * size + column + threadIdx.x];
  __syncthreads();
  y[plane + (column + threadIdx.y) * size + row + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}

Tensor transpose(Tensor x) {
  Tensor y = output_like(x);
  const dim3 grid(x.size(1) / 8, x.size(1) / 8, x.size(0));
  transpose_kernel<<<grid, dim3(8, 8), 0, current_stream(x)>>>(elements<float>(x), elements<float>(y), x.size(1));
  return y;
}

// Threads past the end leave before the barrier, and the rest must not wait for them.
__global__ void reverse_kernel(const float* x, float* y, int n) {
  extern __shared__ float staged[];
  const int i = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  if (i >= n) return;
  staged[i] = x[i];
  __syncthreads();
  y[i] = staged[n - 1 - i];
}

Tensor reverse(Tensor x) {
  Tensor y = output_like(x);
  reverse_kernel<<<1, dim3(16, 8, 8), x.numel() * sizeof(float), current_stream(x)>>>(
      elements<float>(x), elements<float>(y), x.numel());
  return y;
}

template <class T, int Warps>
__global__ void sum_kernel(const T* x, T* total, int64_t n) {
  static __shared__ T of_warp[Warps], of_block;
  T sum = thread_index() < n ? x[thread_index()] : 0;
  for (int distance = warpSize / 2; distance > 0; distance /= 2) sum += __shfl_down_sync(0xffffffff, sum, distance);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
  if (threadIdx.x == 0) of_block = 0;
  __syncthreads();
  if (threadIdx.x < Warps) atomicAdd(&of_block, of_warp[threadIdx.x]);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(total, of_block);
}

Tensor total(Tensor x) {
  Tensor y = new_vector(x, ScalarType::Float, 1);
  cudaMemsetAsync(y.data_ptr(), 0, sizeof(float), current_stream(x));
  sum_kernel<float, 4>
      <<<blocks_for(x.numel(), 128),
         128, 0, current_stream(x)>>>(x.const_data_ptr<float>(), elements<float>(y), x.numel());
  return y;
}

// One row of results for each way in which the 64 threads of a block talk.
__global__ void exchange_kernel(const float* x, float* y) {
  const int i = threadIdx.y * blockDim.x + threadIdx.x;
  const unsigned all = 0xffffffff;
  y[i] = __shfl_sync(all, x[i], 3);
  y[64 + i] = __shfl_up_sync(all, x[i], 2, 8);
  y[128 + i] = __shfl_xor_sync(all, x[i], 5);
  y[192 + i] = __popc(__ballot_sync(all, x[i] > 0));
  y[256 + i] = __syncthreads_count(x[i] > 0);
  y[320 + i] = i % 32 < 16 ? __shfl_down_sync(0xffff, x[i], 1, 16) : 0.0f;
}

Tensor exchange(Tensor x) {
  Tensor y = new_vector(x, ScalarType::Float, 6 * 64);
  exchange_kernel<<<1, dim3(16, 4), 0, current_stream(x)>>>(elements<float>(x), elements<float>(y));
  return y;
}

__global__ void count_kernel(float* y, int ticket) { y[thread_index()] = ticket; }

Tensor arguments_once(Tensor x) {
  Tensor y = output_like(x);
  int ticket = 7;
  const char* not_a_launch = "a<<<1, 1>>>(b)";  // nor is this: c<<<2, 2>>>(d)
  if (x.numel() < 1'000) count_kernel<<<2, x.numel() / 2, 0, current_stream(x)>>>(elements<float>(y), ticket++);
  REQUIRE(ticket == 8 && std::string(not_a_launch).size() == 14, "the launch or the string was misread");
  return y;
}

ACTLAB_OPERATOR(transpose, "(Tensor x) -> Tensor")
ACTLAB_OPERATOR(reverse, "(Tensor x) -> Tensor")
ACTLAB_OPERATOR(total, "(Tensor x) -> Tensor")
ACTLAB_OPERATOR(exchange, "(Tensor x) -> Tensor")
ACTLAB_OPERATOR(arguments_once, "(Tensor x) -> Tensor")
