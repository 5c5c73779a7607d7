// The two operators on rows that a language model has besides its products and its attention.
#include <cassert>

#include "detail/loss_kernels.cuh"
#include "rows.cuh"

// RMSNorm: each row is divided by the root of its mean square, and multiplied by a row of weights.

// One block, one row. It reads the row twice.
__global__ void rms_norm_naive_kernel(const float* x, const float* weight, float* y, int64_t width, float eps) {
  x += blockIdx.x * width, y += blockIdx.x * width;
  float sum = 0.0f;
  for (int64_t i = threadIdx.x; i < width; i += blockDim.x) sum += x[i] * x[i];
  sum = actlab::over_block(sum, [](float a, float b) { return a + b; });
  const float scale = rsqrtf(sum / width + eps);
  for (int64_t i = threadIdx.x; i < width; i += blockDim.x) y[i] = x[i] * scale * weight[i];
}

Tensor rms_norm_naive(Tensor input, Tensor any_weight, double eps) {
  const Tensor x = actlab::contiguous(dense_float32(input)), weight = dense_float32(any_weight);
  const int64_t width = weight.numel();
  REQUIRE(x.dim() > 0 && x.size(x.dim() - 1) == width, "expected a weight for each column of " + shape_name(x));
  Tensor y = output_like(x);
  if (x.numel() == 0) return y;
  rms_norm_naive_kernel<<<blocks_for(x.numel(), width), 256, 0, current_stream(x)>>>(
      x.const_data_ptr<float>(), weight.const_data_ptr<float>(), y.mutable_data_ptr<float>(), width, eps);
  return y;
}

// The tuned one is these two lines. `mean` is that of `square` over the row.
template <class Real, class Number>
__device__ Real square(Real x, Real weight, Number eps) { return x * x; }

template <class Real, class Number>
__device__ Real rms_norm(Real x, Real weight, Number eps, Real mean) { return x * rsqrt(mean + eps) * weight; }

ACTLAB_OPERATOR(rms_norm_naive, "(Tensor x, Tensor weight, float eps=1e-6) -> Tensor")
ACTLAB_ROW_FORMULA(rms_norm, square, "(Tensor x, Tensor weight, float eps=1e-6) -> Tensor")

// Cross-entropy of each row of logits: log(sum of exp(x)) - x[label]. Its gradient is softmax(x), less 1 at the label.

// One block, one row, two passes over it.
__global__ void cross_entropy_naive_kernel(const float* x, const int64_t* labels, float* losses, int64_t classes) {
  x += blockIdx.x * classes;
  __shared__ float parts[2][256];
  float largest = -INFINITY, sum = 0.0f;
  for (int64_t i = threadIdx.x; i < classes; i += blockDim.x) largest = fmaxf(largest, x[i]);
  parts[0][threadIdx.x] = largest;
  __syncthreads();
  for (float other : parts[0]) largest = fmaxf(largest, other);
  for (int64_t i = threadIdx.x; i < classes; i += blockDim.x) sum += expf(x[i] - largest);
  parts[1][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int other = 1; other < 256; ++other) sum += parts[1][other];
  const int64_t label = labels[blockIdx.x];
  assert(0 <= label && label < classes);
  losses[blockIdx.x] = largest - x[label] + logf(sum);
}

using actlab::Labelled, actlab::LogSum, actlab::wide_dtype;

int64_t classes_of(const Tensor& logits) {
  REQUIRE(logits.dim() > 0, "expected logits with a dimension of classes");
  return logits.size(logits.dim() - 1);
}

// One for each row, in the rows' order.
Tensor labels_for(const Tensor& logits, const Tensor& labels) {
  REQUIRE(labels.scalar_type() == ScalarType::Long, "expected labels in int64, got " + dtype_name(labels));
  REQUIRE(logits.dim() > 0 && labels.sizes().equals(logits.sizes().slice(0, logits.dim() - 1)),
          "expected a label for each row of " + shape_name(logits) + ", got labels of shape " + shape_name(labels));
  return actlab::contiguous(labels);
}

Tensor cross_entropy_naive(Tensor logits, Tensor any_labels) {
  const Tensor x = actlab::contiguous(dense_float32(logits)), labels = labels_for(x, any_labels);
  Tensor losses = output_like(labels, ScalarType::Float);
  if (labels.numel() == 0) return losses;
  cross_entropy_naive_kernel<<<blocks_for(labels.numel(), 1), 256, 0, current_stream(x)>>>(
      x.const_data_ptr<float>(), elements<int64_t>(labels), losses.mutable_data_ptr<float>(), classes_of(x));
  return losses;
}

template <class T>
actlab::Rows<const T> rows_in(Tensor& logits) {
  actlab::Layout starts{};
  for (int64_t d = logits.dim() - 2; d >= 0; --d) {
    if (actlab::add_dimension(starts, logits.size(d), logits.stride(d))) continue;
    return rows_in<T>(logits = actlab::contiguous(logits));
  }
  starts.rank = std::max(starts.rank, 1);
  return {elements<T>(logits), starts, logits.stride(logits.dim() - 1)};
}

// A LogSum for each row, as a last dimension of 2.
Tensor log_sums(Tensor logits) {
  const int64_t classes = classes_of(logits);
  actlab::Numbers shape = actlab::broadcast_shape({&logits});
  shape.back() = 2;
  const Tensor results = actlab::allocate_contiguous(logits, wide_dtype(logits), shape);
  dispatch(logits, [&](auto type) {
    using T = decltype(type);
    const int64_t rows = results.numel() / 2;
    const int across = actlab::power_of_two_for(classes / (8 * pack_size<T>), 256);
    const dim3 threads(across, across <= 32 ? 128 / across : 1);
    if (rows == 0) return;
    actlab::log_sums_kernel<<<blocks_for(rows, threads.y), threads, 0, current_stream(logits)>>>(
        rows_in<T>(logits), elements<LogSum<Wide<T>>>(results), rows, classes);
  });
  return results;
}

// Calls body with the type of the logits, and a Labelled.
template <class Body>
void with_labels(const Tensor& logits, const Tensor& any_labels, const Tensor& any_sums, int64_t ignore_index, Body body) {
  const Tensor labels = labels_for(logits, any_labels), sums = actlab::contiguous(any_sums);
  REQUIRE(sums.scalar_type() == wide_dtype(logits) && sums.numel() == 2 * labels.numel() && is_aligned(sums.data_ptr()),
          "expected sums to be log_sums(logits)");
  dispatch(logits, [&](auto type) {
    using Real = Wide<decltype(type)>;
    body(type, Labelled<Real>{elements<int64_t>(labels), elements<LogSum<Real>>(sums), ignore_index, classes_of(logits)});
  });
}

// A loss for each row. `sums` are log_sums(logits), and the gradient of the logits takes account of that.
Tensor cross_entropy(Tensor logits, Tensor labels, Tensor sums, int64_t ignore_index) {
  const Tensor losses = actlab::allocate_contiguous(logits, wide_dtype(logits), actlab::broadcast_shape({&labels}));
  with_labels(logits, labels, sums, ignore_index, [&](auto type, auto rows) {
    using T = decltype(type);
    if (losses.numel() == 0) return;
    actlab::losses_kernel<<<blocks_for(losses.numel(), 128), 128, 0, current_stream(logits)>>>(
        rows_in<T>(logits), rows, elements<Wide<T>>(losses), losses.numel());
  });
  return losses;
}

Tensor cross_entropy_backward(Tensor grad_y, Tensor logits, Tensor labels, Tensor sums, int64_t ignore_index) {
  actlab::require_gradient_of(labels, grad_y, wide_dtype(logits));
  const Tensor grad_losses = actlab::contiguous(grad_y);
  const Tensor grad_logits = actlab::allocate_contiguous(logits, logits.scalar_type(), actlab::broadcast_shape({&logits}));
  with_labels(logits, labels, sums, ignore_index, [&](auto type, auto rows) {
    using T = decltype(type);
    if (logits.numel() == 0) return;
    const int64_t wanted = actlab::divide_up(rows.classes, actlab::gradient_packs * pack_size<T>), count = labels.numel();
    const int across = actlab::power_of_two_for(wanted, 64);
    const dim3 threads(across, 64 / across);
    const actlab::Divisor pieces(actlab::divide_up(wanted, across));
    actlab::gradient_kernel<<<blocks_for(count * pieces.value, threads.y), threads, 0, current_stream(logits)>>>(
        rows_in<T>(logits), rows, elements<Wide<T>>(grad_losses), elements<T>(grad_logits), count, pieces);
  });
  return grad_logits;
}

ACTLAB_OPERATOR(cross_entropy_naive, "(Tensor logits, Tensor labels) -> Tensor")
ACTLAB_OPERATOR(log_sums, "(Tensor logits) -> Tensor")
ACTLAB_OPERATOR(cross_entropy, "(Tensor logits, Tensor labels, Tensor sums, int ignore_index=-100) -> Tensor")
ACTLAB_OPERATOR(cross_entropy_backward,
                "(Tensor grad_y, Tensor logits, Tensor labels, Tensor sums, int ignore_index=-100) -> Tensor")
