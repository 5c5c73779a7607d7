// Training passes of an activation that is linear on each side of zero. Backward needs only the
// side, so forward saves one bit an element, and backward reads that in place of the whole input.
#pragma once

#include "declarations.cuh"
#include "loop.cuh"

namespace actlab {

// A thread owns one byte of the mask and the 8 elements behind it, so no byte has two writers.
// They are 8 / N packs, a stretch of `bytes` packs apart, which keeps every access coalesced.
template <int N>
__device__ int64_t element_of_bit(int64_t byte, int bit, int64_t bytes) {
  return (bit / N * bytes + byte) * N + bit % N;
}

// step(value, bit, mask) gives an element's result, and may read or set its bit of the mask.
template <class Step, class X, class Y>
__device__ void map_mask_byte(Step step, const X& x, const Y& y, unsigned& mask, int64_t n, bool aligned,
                              int64_t byte) {
  using T = std::remove_pointer_t<decltype(y.data)>;
  constexpr int N = pack_size<T>;
  const int64_t bytes = (n + 7) / 8;
  if (aligned && element_of_bit<N>(byte, 7, bytes) < n) {
    Pack<Wide<T>, N> packs[8 / N];
#pragma unroll
    for (int p = 0; p < 8 / N; ++p) packs[p] = widen(x.template pack_at<N>(element_of_bit<N>(byte, p * N, bytes)));
#pragma unroll
    for (int bit = 0; bit < 8; ++bit) packs[bit / N].value[bit % N] = step(packs[bit / N].value[bit % N], bit, mask);
#pragma unroll
    for (int p = 0; p < 8 / N; ++p) store_pack(y.address(element_of_bit<N>(byte, p * N, bytes)), packs[p]);
  } else {
#pragma unroll 1
    for (int bit = 0; bit < 8; ++bit) {
      const int64_t i = element_of_bit<N>(byte, bit, bytes);
      if (i < n) *y.address(i) = narrow<T>(step(x.at(i), bit, mask));
    }
  }
}

template <class Formula, class Input>
__global__ void save_signs_kernel(Formula formula, Input x, Input y, uint8_t* signs, int64_t n, bool aligned) {
  if (thread_index() * 8 >= n) return;
  unsigned mask = 0;
  const auto step = [=](auto value, int bit, unsigned& bits) {
    bits |= unsigned(value > 0) << bit;
    return formula(value);
  };
  map_mask_byte(step, x, y, mask, n, aligned, thread_index());
  signs[thread_index()] = mask;
}

template <class Gradient, class Input, class T, class Order>
__global__ void use_signs_kernel(Gradient gradient, Input grad_y, DenseInput<T> grad_x, const uint8_t* signs, int64_t n,
                                 bool aligned, Order order) {
  const int64_t byte = order.template pack_of<pack_size<T>>(thread_index());
  if (byte * 8 >= n) return;
  unsigned mask = signs[byte];
  const auto step = [=](auto value, int bit, unsigned& bits) { return gradient(value, bool(bits >> bit & 1)); };
  map_mask_byte(step, grad_y, grad_x, mask, n, aligned, byte);
}

// y = formula(x). Returns the mask of x > 0, which follows the memory of a dense y. Any other y is x itself, and the
// mask then follows its indices.
template <class Formula>
Tensor save_signs(Formula formula, Tensor x, Tensor y) {
  const int64_t n = x.numel();
  const Tensor signs = new_vector(x, ScalarType::Byte, (n + 7) / 8);
  dispatch(x, [&](auto type) {
    using T = decltype(type);
    if (n == 0) return;
    const auto launch = [&](auto from, auto to, bool aligned) {
      save_signs_kernel<<<blocks_for(n, 8 * threads_per_block), threads_per_block, 0, current_stream(y)>>>(
          formula, from, to, elements<uint8_t>(signs), n, aligned);
    };
    using Dense = DenseInput<T>;
    if (is_dense(y) && lies_in_packs(x, y)) return launch(Dense{elements<T>(x)}, Dense{elements<T>(y)}, true);
    const StridedInput<T> to = is_dense(y) ? strided<T>(y, y) : StridedInput<T>(elements<T>(y), layout_by_index(y));
    const StridedInput<T> from = is_dense(y) ? strided<T>(x, y) : to;
    launch(from, to, from.aligned() && to.has_dense_packs);
  });
  return signs;
}

// grad_x = gradient(grad_y, x > 0), for a mask that follows the memory of the dense grad_x.
template <class Gradient>
Tensor use_signs(Gradient gradient, Tensor grad_y, const Tensor& signs, const Tensor& grad_x) {
  const int64_t n = grad_y.numel();
  REQUIRE(signs.scalar_type() == ScalarType::Byte && signs.is_contiguous() && signs.numel() == (n + 7) / 8,
          "expected signs of " + std::to_string((n + 7) / 8) + " contiguous uint8, got " + dtype_name(signs) +
              " of shape " + shape_name(signs));
  dispatch(grad_y, [&](auto type) {
    using T = decltype(type);
    if (n == 0) return;
    const auto launch = [&](auto from, auto order) {
      const unsigned blocks = blocks_for(order.threads(signs.numel(), pack_size<T>), threads_per_block);
      use_signs_kernel<<<blocks, threads_per_block, 0, current_stream(grad_x)>>>(
          gradient, from, DenseInput<T>{elements<T>(grad_x)}, elements<uint8_t>(signs), n, from.aligned(), order);
    };
    if (lies_in_packs(grad_y, grad_x)) return launch(DenseInput<T>{elements<T>(grad_y)}, InOrder{});
    const StridedInput<T> from = strided<T>(grad_y, grad_x);
    launch(from, tiles_for(from));
  });
  return grad_x;
}

// The operators of ACTLAB_ELEMENTWISE_WITH_SIGNS.
template <class Declared, class Formula, class Gradient, class Is = NumbersOf<Declared>>
struct WithSigns;

template <class Declared, class Formula, class Gradient, size_t... I>
struct WithSigns<Declared, Formula, Gradient, std::index_sequence<I...>> : Elementwise<Declared, Formula, Gradient> {
  static_assert(takes_a_sign<Gradient>, "a gradient that takes x, and no bool, needs ACTLAB_ELEMENTWISE");

  static std::tuple<Tensor, Tensor> forward_with_signs(Tensor x, Argument<Declared, I + 1>... numbers) {
    const Formula formula = filled<Formula>(numbers...);
    const Tensor y = output_for_view(x, x.scalar_type());
    return {y, save_signs(formula, x, y)};
  }

  static Tensor in_place_with_signs(Tensor x, Argument<Declared, I + 1>... numbers) {
    return save_signs(filled<Formula>(numbers...), x, x);
  }

  // For a grad_y that is laid out like y.
  static Tensor backward(Tensor grad_y, Tensor signs, Argument<Declared, I + 1>... numbers) {
    return use_signs(filled<Gradient>(numbers...), grad_y, signs, output_like(grad_y));
  }

  // For one with any strides, whose dimensions are in the order of y's memory.
  static Tensor backward_strided(Tensor grad_y, Tensor signs, Argument<Declared, I + 1>... numbers) {
    const Numbers shape(grad_y.sizes().begin(), grad_y.sizes().end());
    const Tensor grad_x = allocate_contiguous(grad_y, grad_y.scalar_type(), shape);
    return use_signs(filled<Gradient>(numbers...), grad_y, signs, grad_x);
  }

  static std::string backward_schema() {
    const std::string_view numbers = arguments_of<Declared>.item(1);
    return "(Tensor grad_y, Tensor signs" + (numbers.empty() ? "" : ", " + std::string(numbers)) + ") -> Tensor";
  }
  static std::string signs_schema() { return "(" + std::string(arguments_of<Declared>.text) + ") -> (Tensor, Tensor)"; }
};

}  // namespace actlab

// As ACTLAB_ELEMENTWISE, for a Gradient that takes whether x is positive in place of x. The pointer makes nvcc
// compile the kernels that save the signs.
#define ACTLAB_ELEMENTWISE_WITH_SIGNS(name, schema, Formula, Gradient)                                        \
  ACTLAB_REGISTER_ELEMENTWISE(actlab::WithSigns, name, schema, Formula, Gradient)                             \
  extern "C" { void* actlab_signs_##name = (void*)&name##_operators::forward_with_signs; }                    \
  ACTLAB_DERIVE(name##_with_signs, name##_operators::signs_schema(), name##_operators::forward_with_signs, true) \
  ACTLAB_DERIVE(name##_backward_strided, name##_operators::backward_schema(), name##_operators::backward_strided, \
                !&actlab_registers_##name##_backward)                                                         \
  ACTLAB_DERIVE(name##_in_place_with_signs, actlab::in_place_schema(actlab::arguments_in(schema), "Tensor"),  \
                name##_operators::in_place_with_signs, !&actlab_registers_##name##_in_place)
