// Runs a formula over tensors. This is all that a cell needs; the loop itself is in detail/loop.cuh.
#pragma once

#include "detail/activation.cuh"
#include "detail/loop.cuh"
#include "detail/registration.cuh"

// y = formula(x), for any floating dtype and any view.
template <class Formula>
Tensor elementwise(Formula formula, const Tensor& x) {
  const Tensor y = actlab::output_for_view(x, x.scalar_type());
  dispatch(x, [&](auto type) {
    using T = decltype(type);
    actlab::launch_on_any_layout<T>(formula, elements<T>(y), y, x);
  });
  return y;
}

// y = formula(a, b, ...), with broadcasting, and each tensor in any layout.
template <class Formula, class... Tensors>
Tensor elementwise(Formula formula, const Tensor& a, const Tensor& b, const Tensors&... more) {
  const Tensor y = actlab::output_for({&a, &b, &more...});
  const auto converted = [&](const Tensor& x) { return actlab::in_dtype(x, y.scalar_type()); };
  dispatch(y, [&](auto type) {
    using T = decltype(type);
    actlab::launch_on_any_layout<T>(formula, elements<T>(y), y, converted(a), converted(b), converted(more)...);
  });
  return y;
}

// grad_x = gradient(grad_y, x), however the two are laid out.
template <class Gradient>
Tensor elementwise_backward(Gradient gradient, const Tensor& grad_y, const Tensor& x) {
  actlab::require_gradient_of(x, grad_y, x.scalar_type());
  const Tensor grad_x = actlab::output_for_view(x, x.scalar_type());
  dispatch(x, [&](auto type) {
    using T = decltype(type);
    actlab::launch_on_any_layout<T>(gradient, elements<T>(grad_x), grad_x, grad_y, x);
  });
  return grad_x;
}

namespace actlab {

// x = formula(x). A view with gaps is quickest with its dimensions in the order of memory.
template <class Formula>
Tensor map_in_place(Formula formula, const Tensor& x) {
  dispatch(x, [&](auto type) { launch_in_place<decltype(type)>(formula, x); });
  return x;
}

// Counts the arguments after x.
template <class Declared>
using NumbersOf = std::make_index_sequence<arguments_of<Declared>.size() - 1>;

// The operators of ACTLAB_ELEMENTWISE.
template <class Declared, class Formula, class Gradient, class Is = NumbersOf<Declared>>
struct Elementwise;

template <class Declared, class Formula, class Gradient, size_t... I>
struct Elementwise<Declared, Formula, Gradient, std::index_sequence<I...>> {
  static_assert(arguments_of<Declared>.tensors_before(sizeof...(I) + 1) == 1,
                "the schema has one Tensor, and then numbers");

  static Tensor forward(Tensor x, Argument<Declared, I + 1>... numbers) {
    return elementwise(Formula{numbers...}, x);
  }
  static Tensor in_place(Tensor x, Argument<Declared, I + 1>... numbers) {
    return map_in_place(Formula{numbers...}, x);
  }
  static Tensor backward(Tensor grad_y, Tensor x, Argument<Declared, I + 1>... numbers) {
    return elementwise_backward(Gradient{numbers...}, grad_y, x);
  }
  static std::string backward_schema() { return actlab::backward_schema(arguments_of<Declared>); }
};

}  // namespace actlab

// Registers NAME, NAME_backward and NAME_in_place, which are the three loops above. The schema's numbers fill the
// members of both structs.
#define ACTLAB_ELEMENTWISE(name, schema, Formula, Gradient) \
  ACTLAB_REGISTER_ELEMENTWISE(actlab::Elementwise, name, schema, Formula, Gradient)

#define ACTLAB_REGISTER_ELEMENTWISE(Operators, name, schema, Formula, Gradient)    \
  struct name##_declared { static constexpr const char* actlab_schema = schema; }; \
  using name##_operators = Operators<name##_declared, Formula, Gradient>;          \
  ACTLAB_REGISTER_BOTH_PASSES(elementwise, name, schema, name##_operators)         \
  ACTLAB_DERIVE(name##_in_place, actlab::in_place_schema(actlab::arguments_in(schema)), \
                name##_operators::in_place, true)
