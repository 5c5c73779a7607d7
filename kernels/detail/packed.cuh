// A gate on a whole projection, whose halves or whose even and odd columns are `gate` and `up`. Backward writes the
// projection's gradient in one piece. Both are the elementwise loop, with other ways to read and write.
#pragma once

#include "other_forms.cuh"

namespace actlab {

// Every other element of a dense tensor. Gate and up ask for the same packs, which the compiler loads once.
template <class T, int Place>
struct EveryOther {
  T* data;

  bool aligned() const { return is_aligned(data); }
  __device__ Wide<T> at(int64_t i) const { return widen(data[2 * i + Place]); }

  template <int N>
  struct Pairs {
    Stored<T, 2 * N> stored;

    __device__ friend Pack<Wide<T>, N> widen(const Pairs& pairs) {
      const Pack<Wide<T>, 2 * N> both = ::widen(pairs.stored);
      Pack<Wide<T>, N> own;
#pragma unroll
      for (int k = 0; k < N; ++k) own.value[k] = both.value[2 * k + Place];
      return own;
    }
  };
  template <int N>
  __device__ Pairs<N> pack_at(int64_t i) const { return {load_pack<2 * N>(data + 2 * i)}; }
};

// The gradient of a contiguous projection, at the gate's element i.
template <class T, bool Interleaved>
struct Joined {
  T* data;
  Divisor width;
  int64_t i = 0;

  __device__ Joined operator+(int64_t more) const { return {data, width, i + more}; }
  __device__ T* gate() const { return data + i + (Interleaved ? i : width.quotient(i) * width.value); }
  __device__ int64_t to_up() const { return Interleaved ? 1 : width.value; }
};

// Two neighbouring packs for each thread would be two stores of half sectors. 16-bit types need them all the same,
// since their threads would otherwise have too little work.
template <class T, bool Interleaved>
constexpr int pack_size_of<Joined<T, Interleaved>> = Interleaved && sizeof(T) > 2 ? pack_size<T> / 2 : pack_size<T>;

template <class T, bool Interleaved>
__device__ void store_one(Joined<T, Interleaved> to, Results<Wide<T>, 2> gradients) {
  store_one(Outputs<T, 2>{{to.gate(), to.gate() + to.to_up()}}, gradients);
}

template <class T, bool Interleaved, int N>
__device__ void store_pack(Joined<T, Interleaved> to, const Results<Results<Wide<T>, 2>, N>& gradients) {
  constexpr int M = pack_size<T>;
  Pack<Wide<T>, M> packs[2 * N / M];
#pragma unroll
  for (int k = 0; k < 2 * N; ++k) {
    packs[k / M].value[k % M] = Interleaved ? gradients.value[k / 2].value[k % 2] : gradients.value[k % N].value[k / N];
  }
  store_elements(to.gate(), packs[0]);
  if constexpr (N == M) store_elements(to.gate() + (Interleaved ? N : to.to_up()), packs[1]);
}

// Halves that are no whole number of packs long are written one element at a time, and this input tells the loop so.
template <class T>
struct Incoming : StridedInput<T> {
  bool allows_packs;

  bool aligned() const { return allows_packs && StridedInput<T>::aligned(); }
};

// I counts the formula's numbers, which follow its two tensors.
template <class Function, class Is = std::make_index_sequence<arguments_of<Function>.size() - 2>>
struct Packed;

template <class Function, size_t... I>
struct Packed<Function, std::index_sequence<I...>> {
  using Gate = Activation<Function>;

  static Tensor result_for(const Tensor& projection) {
    Numbers shape = broadcast_shape({&projection});
    REQUIRE(!shape.empty() && shape.back() % 2 == 0,
            "expected a projection with an even last dimension, got the shape " + shape_name(projection));
    shape.back() /= 2;
    return allocate_contiguous(projection, projection.scalar_type(), shape);
  }

  // Calls launch with gate and up as inputs of the loop, in the order of `like`.
  template <class T, class Launch>
  static void with_inputs(const Tensor& projection, const Tensor& like, bool interleaved, Launch launch) {
    if (like.numel() == 0) return;
    if (interleaved) {
      const Tensor pairs = contiguous(projection);
      return launch(std::true_type(), EveryOther<T, 0>{elements<T>(pairs)}, EveryOther<T, 1>{elements<T>(pairs)});
    }
    const auto half_from = [&](int64_t column) {
      AtenTensorHandle view = nullptr;
      TORCH_ERROR_CODE_CHECK(aoti_torch__reinterpret_tensor(projection.get(), like.dim(), like.sizes().data(),
          projection.strides().data(), column * projection.stride(like.dim() - 1), &view));
      return Tensor(view);
    };
    Tensor gate = half_from(0), up = half_from(like.size(like.dim() - 1));
    launch(std::false_type(), strided<T>(gate, like), strided<T>(up, like));
  }

  static Tensor forward(Tensor projection, Argument<Function, I + 2>... numbers, bool interleaved) {
    const typename Gate::Call call(projection, projection, numbers...);
    const Tensor y = result_for(projection);
    dispatch(y, [&](auto type) {
      using T = decltype(type);
      with_inputs<T>(projection, y, interleaved, [&](auto, auto gate, auto up) {
        launch_loop(call.template formula<T>(), elements<T>(y), y, InOrder{}, gate, up);
      });
    });
    return y;
  }

  static Tensor backward(Tensor grad_y, Tensor projection, Argument<Function, I + 2>... numbers, bool interleaved) {
    const typename Gate::Call call(projection, projection, numbers...);
    Numbers shape = broadcast_shape({&grad_y});
    if (!shape.empty()) shape.back() *= 2;
    REQUIRE(projection.dim() > 0 && projection.sizes().equals(shape),
            "grad_y of shape " + shape_name(grad_y) + " does not go with a projection of shape " + shape_name(projection));
    const Tensor gradient = allocate_contiguous(projection, projection.scalar_type(), shape);
    if (gradient.numel() == 0) return gradient;
    const Tensor like = first_half_as_if_contiguous(gradient, grad_y);
    grad_y = in_dtype(grad_y, gradient.scalar_type());
    dispatch(gradient, [&](auto type) {
      using T = decltype(type);
      const Derivative<typename Gate::template Bound<T>> derivative{call.template formula<T>()};
      with_inputs<T>(projection, like, interleaved, [&](auto is_interleaved, auto gate, auto up) {
        const Joined<T, decltype(is_interleaved)::value> joined{elements<T>(gradient), Divisor(shape.back() / 2)};
        const Incoming<T> incoming{strided<T>(grad_y, like), interleaved || joined.width.value % pack_size<T> == 0};
        launch_loop(derivative, joined, like, InOrder{}, incoming, gate, up);
      });
    });
    return gradient;
  }

  // A contiguous tensor of grad_y's shape that takes no memory of its own. It only gives the loop its order.
  static Tensor first_half_as_if_contiguous(const Tensor& gradient, const Tensor& grad_y) {
    Numbers strides(gradient.strides().begin(), gradient.strides().end());
    for (size_t d = 0; d + 1 < strides.size(); ++d) strides[d] /= 2;
    AtenTensorHandle view = nullptr;
    TORCH_ERROR_CODE_CHECK(
        aoti_torch__reinterpret_tensor(gradient.get(), grad_y.dim(), grad_y.sizes().data(), strides.data(), 0, &view));
    return Tensor(view);
  }
};

}  // namespace actlab

// `arguments` are those of NAME_packed.
#define ACTLAB_PACKED(name, arguments)                                                         \
  using name##_packed_operators = actlab::Packed<name##_formula>;                              \
  ACTLAB_FORM(name##_packed, "(" arguments ") -> Tensor", name##_packed_operators::forward)    \
  ACTLAB_FORM(name##_packed_backward, "(Tensor grad_y, " arguments ") -> Tensor", name##_packed_operators::backward)
