// ACTLAB_ELEMENTWISE: from a formula and its gradient, the operators NAME, NAME_backward and NAME_in_place.
// elementwise.cuh includes this after the functions that they call.
#pragma once

#include <utility>

#include "registration.cuh"

namespace actlab {

// A schema's number, as it fills a member of a functor. C++ itself would silently cut a float down to an int.
template <class Functor, class Number>
struct Member {
  Number value;

  template <class T, std::enable_if_t<!std::is_same_v<T, Functor>, int> = 0,
            std::enable_if_t<std::is_integral_v<Number> || !std::is_integral_v<T>, int> = 0>
  operator T() const { return T(value); }
};

// Whether these are as many as the functor has members, or fewer.
template <class Void, class Functor, class... Numbers>
struct CanFill : std::false_type {};
template <class Functor, class... Numbers>
struct CanFill<std::void_t<decltype(Functor{Member<Functor, Numbers>{}...})>, Functor, Numbers...> : std::true_type {};

template <class Functor, class... Numbers>
Functor filled(Numbers... numbers) {
  static_assert(CanFill<void, Functor, Numbers...>::value && !CanFill<void, Functor, Numbers..., int64_t>::value,
                "both structs need one member for each number in the schema, in its order, and a float is no int");
  return {Member<Functor, Numbers>{numbers}...};
}

// Counts the arguments after x.
template <class Declared>
using NumbersOf = std::make_index_sequence<arguments_of<Declared>.size() - 1>;

struct OnlyBool {
  template <class T, std::enable_if_t<std::is_same_v<T, bool>, int> = 0>
  operator T() const;
};

template <class Gradient>
constexpr bool takes_a_sign = std::is_invocable_v<Gradient, float, OnlyBool>;

template <class Declared, class Formula, class Gradient, class Is = NumbersOf<Declared>>
struct Elementwise;

template <class Declared, class Formula, class Gradient, size_t... I>
struct Elementwise<Declared, Formula, Gradient, std::index_sequence<I...>> {
  static_assert(arguments_of<Declared>.tensors_before(sizeof...(I) + 1) == 1,
                "the schema has one Tensor, and then numbers");
  static_assert(std::is_invocable_v<Formula, float> && std::is_invocable_v<Gradient, float, float>,
                "the first struct's operator() takes (x), and the second's (grad_y, x). Any numbers are their members");

  static Tensor forward(Tensor x, Argument<Declared, I + 1>... numbers) {
    return elementwise(filled<Formula>(numbers...), x);
  }
  static Tensor in_place(Tensor x, Argument<Declared, I + 1>... numbers) {
    return map_in_place(filled<Formula>(numbers...), x);
  }
  static Tensor backward(Tensor grad_y, Tensor x, Argument<Declared, I + 1>... numbers) {
    static_assert(!takes_a_sign<Gradient>, "a gradient that takes a bool needs ACTLAB_ELEMENTWISE_WITH_SIGNS");
    return elementwise_backward(filled<Gradient>(numbers...), grad_y, x);
  }
  static std::string backward_schema() { return actlab::backward_schema(arguments_of<Declared>); }
};

}  // namespace actlab

#define ACTLAB_ELEMENTWISE(name, schema, Formula, Gradient) \
  ACTLAB_REGISTER_ELEMENTWISE(actlab::Elementwise, name, schema, Formula, Gradient)

#define ACTLAB_REGISTER_ELEMENTWISE(Operators, name, schema, Formula, Gradient)    \
  struct name##_declared { static constexpr const char* actlab_schema = schema; }; \
  using name##_operators = Operators<name##_declared, Formula, Gradient>;          \
  ACTLAB_REGISTER_BOTH_PASSES(elementwise, name, schema, name##_operators)         \
  ACTLAB_DERIVE(name##_in_place, actlab::in_place_schema(actlab::arguments_in(schema)), \
                name##_operators::in_place, true)
