// A formula with learned scalars or rows, beside tensors of the result's shape. A thread keeps the small ones in
// registers, and backward sums their gradients as they arise. As in broadcasting.cuh, there are no atomics.
#pragma once

#include "broadcasting.cuh"
#include "other_forms.cuh"

namespace actlab {

// What one of the formula's tensors is, beside the result.
enum Extent { whole_tensor, one_row, one_value };

template <class T>
struct ValueInput {
  const T* data;

  struct Repeated {
    Wide<T> value;

    __device__ friend Pack<Wide<T>, pack_size<T>> widen(Repeated one) {
      Pack<Wide<T>, pack_size<T>> pack;
      for (Wide<T>& value : pack.value) value = one.value;
      return pack;
    }
  };

  bool aligned() const { return true; }
  __device__ Wide<T> at(int64_t) const { return widen(*data); }
  template <int N>
  __device__ Repeated pack_at(int64_t) const { return {at(0)}; }
};

// An input, and where its gradient goes: for a row each thread's sums, and for a value each warp's.
template <Extent extent, class T, class Input>
struct Trained {
  Input x;
  std::conditional_t<extent == whole_tensor, T, Wide<T>>* gradient;
};

// A thread's part in one input's gradient.
template <Extent extent, class T, class Input>
struct Summing {
  static constexpr int N = pack_size<T>;

  const Trained<extent, T, Input>& of;
  decltype(of.x.template pack_at<N>(0)) kept{};
  Pack<Wide<T>, N> sum{};

  __device__ Summing(const Trained<extent, T, Input>& of, int64_t first) : of(of) {
    if constexpr (extent != whole_tensor) kept = of.x.template pack_at<N>(first);
  }
  __device__ auto pack_at(int64_t i) const { return extent == whole_tensor ? of.x.template pack_at<N>(i) : kept; }

  template <int Place, class Gradients>
  __device__ void take_pack(int64_t i, const Gradients& gradients) {
    Pack<Wide<T>, N> own;
#pragma unroll
    for (int k = 0; k < N; ++k) sum.value[extent == one_row ? k : 0] += own.value[k] = gradients.value[k].value[Place];
    if constexpr (extent == whole_tensor) store_elements(of.gradient + i, own);
  }

  __device__ void take_one(int64_t i, int place_in_pack, Wide<T> gradient) {
    if constexpr (extent == whole_tensor) store_one(of.gradient + i, gradient);
#pragma unroll
    for (int k = 0; k < N; ++k) sum.value[k] += k == (extent == one_row ? place_in_pack : 0) ? gradient : 0;
  }

  __device__ void store_sums(int64_t first, int64_t period) const {
    if constexpr (extent == one_row) {
      if (first < period) store_pack(of.gradient + first, sum);
    } else if constexpr (extent == one_value) {
      const Wide<T> total = over_warp(sum.value[0], [](Wide<T> a, Wide<T> b) { return a + b; });
      if (threadIdx.x % 32 == 0) of.gradient[thread_index() / 32] = total;
    }
  }
};

template <int N, class Gradient, class Incoming, size_t... K, class... Own>
__device__ void sum_gradients(Gradient gradient, const Incoming& grad_y, int64_t n, int64_t period, bool aligned,
                              std::index_sequence<K...>, Own... own) {
  const int64_t first = thread_index() * N;
  int64_t i = first < period ? first : n;
#pragma unroll 1
  for (; aligned && i + N <= n; i += period) {
    const auto gradients = map_stored(gradient, grad_y.template pack_at<N>(i), own.pack_at(i)...);
    (own.template take_pack<K>(i, gradients), ...);
  }
#pragma unroll 1
  for (; i < n; i += period) {
#pragma unroll 1
    for (int k = 0; k < N && i + k < n; ++k) {
      const auto gradients = gradient(grad_y.at(i + k), own.of.x.at(i + k)...);
      (own.take_one(i + k, k, gradients.value[K]), ...);
    }
  }
  (own.store_sums(first, period), ...);
}

// A thread visits a pack every `period` elements, which is a whole number of rows.
template <int N, class Gradient, class Incoming, class... Inputs>
__global__ void summing_kernel(Gradient gradient, Incoming grad_y, int64_t n, int64_t period, bool aligned, Inputs... x) {
  sum_gradients<N>(gradient, grad_y, n, period, aligned, std::index_sequence_for<Inputs...>(),
                   Summing(x, thread_index() * N)...);
}

template <class Function, class Is, class Ks, Extent... extents>
struct LearnedFor;

template <class Function, size_t... I, size_t... K, Extent... extents>
struct LearnedFor<Function, std::index_sequence<I...>, std::index_sequence<K...>, extents...> {
  struct Call : Activation<Function>::Call {
    const Tensor y;
    Tensor tensors[sizeof...(K)];

    explicit Call(const Argument<Function, I>&... arguments)
        : Activation<Function>::Call(arguments...), y(output_for({this->x[K]...})),
          tensors{in_dtype(extents == whole_tensor ? *this->x[K] : dense(*this->x[K]), y.scalar_type())...} {}

    template <Extent extent, class T, class Whole>
    auto input_for(Tensor& x, Whole whole) const {
      if constexpr (extent == whole_tensor) return whole(x);
      else if constexpr (extent == one_value) return ValueInput<T>{elements<T>(x)};
      else return BroadcastInput<T>(elements<T>(x), x.numel(), last_dimension_run(y), y.numel());
    }

    // Calls body with a function that makes an input of a whole tensor, and with the formula's inputs.
    template <class T, class Body>
    void with_inputs(bool others_lie_in_packs, Body body) {
      const auto with = [&](auto whole) { body(whole, input_for<extents, T>(tensors[K], whole)...); };
      if (others_lie_in_packs && ((extents != whole_tensor || lies_in_packs(tensors[K], y)) && ...)) {
        with([](Tensor& x) { return DenseInput<T>{elements<T>(x)}; });
      } else {
        with([&](Tensor& x) { return strided<T>(x, y); });
      }
    }
  };

  static Tensor forward(Argument<Function, I>... arguments) {
    Call call(arguments...);
    dispatch(call.y, [&](auto type) {
      using T = decltype(type);
      call.template with_inputs<T>(true, [&](auto, auto... x) {
        launch_loop(call.template formula<T>(), elements<T>(call.y), call.y, InOrder{}, x...);
      });
    });
    return call.y;
  }

  // A sum stays in float32 or float64, since autograd gives it its tensor's dtype.
  static auto backward(Tensor grad_y, Argument<Function, I>... arguments) {
    Call call(arguments...);
    grad_y = in_dtype(grad_y, call.y.scalar_type());
    int wholes = 0;
    const Tensor gradients[] = {(extents != whole_tensor ? output_like(call.tensors[K], wide_dtype(call.y))
                                 : wholes++              ? output_like(call.y)
                                                         : call.y)...};
    dispatch(call.y, [&](auto type) { launch_backward<decltype(type)>(call, grad_y, gradients); });
    return std::make_tuple(gradients[K]...);
  }

  template <class T>
  static void launch_backward(Call& call, Tensor& grad_y, const Tensor* gradients) {
    constexpr int N = pack_size<T>;
    const Tensor& y = call.y;
    const bool has_rows = ((extents == one_row) || ...);
    const int64_t n = y.numel(), run = last_dimension_run(y), row = has_rows ? y.size(y.dim() - 1) * run : 1;
    const int64_t period = period_for(n, row, N);
    const int64_t blocks = blocks_for(period, threads_per_block * N), warps = blocks * threads_per_block / 32;
    const Tensor parts[] = {
        (extents == whole_tensor ? gradients[K] : new_vector(y, wide_dtype(y), extents == one_row ? period : warps))...};
    call.template with_inputs<T>(lies_in_packs(grad_y, y), [&](auto whole, auto... x) {
      const auto incoming = whole(grad_y);
      summing_kernel<N><<<blocks, threads_per_block, 0, current_stream(y)>>>(
          Derivative<decltype(call.template formula<T>())>{call.template formula<T>()}, incoming, n, period,
          incoming.aligned() && (x.aligned() && ...), trained<extents, T>(x, parts[K])...);
    });
    const auto add_up = [&](Extent extent, const Tensor& sums, const Tensor& total) {
      if (extent == one_row) launch_column_sums<Wide<T>>(sums, total, std::min(period, n) / row, run);
      if (extent == one_value) launch_column_sums<Wide<T>>(sums, total, warps, 1);
    };
    (add_up(extents, parts[K], gradients[K]), ...);
  }

  template <Extent extent, class T, class Input>
  static Trained<extent, T, Input> trained(Input x, const Tensor& gradient) {
    return {x, static_cast<decltype(Trained<extent, T, Input>::gradient)>(gradient.data_ptr())};
  }
};

template <class Function, Extent... extents>
using Learned = LearnedFor<Function, std::make_index_sequence<arguments_of<Function>.size()>,
                           std::make_index_sequence<sizeof...(extents)>, extents...>;

}  // namespace actlab

// `arguments` are the formula's own, `results` those of its backward, and an Extent for each tensor follows.
#define ACTLAB_LEARNED(name, arguments, results, ...)                                         \
  using name##_learned_operators = actlab::Learned<name##_formula, __VA_ARGS__>;              \
  ACTLAB_FORM(name##_learned, "(" arguments ") -> Tensor", name##_learned_operators::forward) \
  ACTLAB_FORM(name##_learned_backward, "(Tensor grad_y, " arguments ") -> " results, name##_learned_operators::backward)
