// ACTLAB_ACTIVATION: from one function template, a tuned operator and its backward.
#pragma once

#include <utility>

#include "dual.cuh"
#include "loop.cuh"
#include "registration.cuh"

namespace actlab {

// Argument number I of a function: which of its inputs, or else which kind of number.
template <int input, bool is_whole>
struct Slot {};

// A function template, with the numbers of one call, as the loop wants it.
template <class T, class Function, int inputs, class... Slots>
struct BoundFormula {
  struct Number {
    Wide<T> real;
    int64_t whole;
  } numbers[sizeof...(Slots)];

  template <class... X>
  __device__ Wide<T> operator()(X... x) const { return run<0>({x...}, std::index_sequence_for<Slots...>()).value; }

  template <int K, bool is_untested = false, size_t... I>
  ACTLAB_COMPILED_ONCE __device__ dual::Dual<T, K> run(const Results<Wide<T>, inputs>& x,
                                                       std::index_sequence<I...>) const {
    return Function::template actlab_call<dual::Dual<T, K>>(argument<K, is_untested>(Slots(), x, numbers[I])...);
  }

  template <int K, bool is_untested, int input, bool is_whole>
  __device__ static auto argument(Slot<input, is_whole>, const Results<Wide<T>, inputs>& x, Number number) {
    if constexpr (input >= 0) return dual::Dual<T, K>::input(x.value[input], input, is_untested);
    else if constexpr (is_whole) return number.whole;
    else return number.real;
  }
};

template <class Forward>
struct Derivative;

template <class T, class Function, int inputs, class... Slots>
struct Derivative<BoundFormula<T, Function, inputs, Slots...>> {
  BoundFormula<T, Function, inputs, Slots...> formula;

  template <class... X>
  __device__ Results<Wide<T>, inputs> operator()(Wide<T> grad_y, X... x) const {
    const auto y = formula.template run<inputs>({x...}, std::index_sequence_for<Slots...>());
    Results<Wide<T>, inputs> gradients;
#pragma unroll
    for (int k = 0; k < inputs; ++k) gradients.value[k] = grad_y * y.slope_for(k);
    return gradients;
  }
};

// Takes the place of a schema's float, which C++ would silently cut down to an int.
struct OnlyReal {
  template <class T, std::enable_if_t<!std::is_integral_v<T>, int> = 0>
  operator T() const;
};

// The operators of ACTLAB_ACTIVATION. I counts a function's arguments, and K the tensors among them.
template <class Function, class Is = std::make_index_sequence<arguments_of<Function>.size()>,
          class Ks = std::make_index_sequence<arguments_of<Function>.tensors_before(Is::size())>>
struct Activation;

template <class Function, size_t... I, size_t... K>
struct Activation<Function, std::index_sequence<I...>, std::index_sequence<K...>> {
  static constexpr List schema = arguments_of<Function>;
  static constexpr int inputs = sizeof...(K);
  static_assert(schema.type(0) == "Tensor" && inputs <= 4,
                "an activation's schema starts with a Tensor (capital T), and has at most four");

  template <int i> static constexpr int input = schema.type(i) == "Tensor" ? schema.tensors_before(i) : -1;
  template <int i> static constexpr bool is_whole = schema.type(i) == "int" || schema.type(i) == "bool";
  template <int i>
  using Strictly =
      std::conditional_t<(input<i> >= 0), dual::Dual<float, 0>, std::conditional_t<is_whole<i>, int64_t, OnlyReal>>;
  static_assert(!std::is_void_v<decltype(Function::template actlab_result<dual::Dual<float, 0>>(Strictly<I>()...))>,
                "the formula does not fit its schema: a Tensor there is a Real, and a float cannot be an int");
  template <class T>
  using Bound = BoundFormula<T, Function, inputs, Slot<input<I>, is_whole<I>>...>;

  struct Call {
    const Tensor* x[inputs];
    double reals[sizeof...(I)] = {};
    int64_t wholes[sizeof...(I)] = {};

    explicit Call(const Argument<Function, I>&... arguments) { (take(I, input<I>, arguments), ...); }
    void take(int, int k, const Tensor& tensor) { x[k] = &tensor; }
    void take(int i, int, double real) { reals[i] = real; }
    void take(int i, int, int64_t whole) { wholes[i] = whole; }
    void take(int i, int, bool flag) { wholes[i] = flag; }
    template <class T> Bound<T> formula() const { return {{{Wide<T>(reals[I]), wholes[I]}...}}; }
  };

  static Tensor forward(Argument<Function, I>... arguments) {
    const Call call(arguments...);
    const Tensor y = output_for({call.x[K]...});
    const Tensor x[] = {in_dtype(*call.x[K], y.scalar_type())...};
    dispatch(y, [&](auto type) {
      using T = decltype(type);
      launch_on_any_layout<T>(call.template formula<T>(), elements<T>(y), y, x[K]...);
    });
    return y;
  }

  // A gradient for each tensor, in the result's shape: autograd sums that of a tensor that was broadcast.
  static auto backward(Tensor grad_y, Argument<Function, I>... arguments) {
    const Call call(arguments...);
    const Tensor first = output_for({call.x[K]...});
    REQUIRE(grad_y.sizes().equals(first.sizes()),
            "expected grad_y of shape " + shape_name(first) + ", got " + shape_name(grad_y));
    const Tensor x[] = {in_dtype(*call.x[K], first.scalar_type())...}, incoming = in_dtype(grad_y, first.scalar_type());
    const Tensor gradients[] = {(K == 0 ? first : output_like(first))...};
    dispatch(first, [&](auto type) {
      using T = decltype(type);
      const Outputs<T, inputs> outputs{{elements<T>(gradients[K])...}};
      launch_on_any_layout<T>(Derivative<Bound<T>>{call.template formula<T>()}, outputs, first, incoming, x[K]...);
    });
    if constexpr (inputs == 1) return first;
    else return std::make_tuple(gradients[K]...);
  }

  // Registered only if there is one tensor.
  static Tensor in_place(Argument<Function, I>... arguments) {
    const Call call(arguments...);
    if constexpr (inputs == 1) {
      dispatch(*call.x[0], [&](auto type) {
        using T = decltype(type);
        launch_in_place<T>(call.template formula<T>(), *call.x[0]);
      });
    }
    return *call.x[0];
  }

  static std::string backward_schema() { return actlab::backward_schema(schema); }
};

}  // namespace actlab

// A function template as a type, with its schema.
#define ACTLAB_FUNCTION_AS(Name, function, schema)                                                                    \
  struct Name {                                                                                                       \
    static constexpr const char* actlab_schema = schema;                                                              \
    template <class Real> static void actlab_result(...);                                                             \
    template <class Real, class... Arguments>                                                                         \
    static auto actlab_result(Arguments... actlab_arguments) -> decltype(function<Real>(actlab_arguments...));        \
    template <class Real, class... Arguments>                                                                         \
    __device__ static Real actlab_call(Arguments... actlab_arguments) { return function<Real>(actlab_arguments...); } \
  };

#define ACTLAB_ACTIVATION(name, schema)                                                                           \
  ACTLAB_FUNCTION_AS(name##_formula, name, schema)                                                                \
  using name##_operators = actlab::Activation<name##_formula>;                                                    \
  ACTLAB_REGISTER_BOTH_PASSES(formula, name, schema, name##_operators)                                            \
  ACTLAB_DERIVE(name##_in_place, actlab::in_place_schema(actlab::arguments_in(schema)),                           \
                name##_operators::in_place, name##_operators::inputs == 1)
