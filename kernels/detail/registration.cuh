// Makes a host function a PyTorch operator.
#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>

#include <algorithm>
#include <optional>
#include <string_view>
#include <tuple>

#include "torch_glue.cuh"

namespace actlab {

// A list such as "Tensor x, float slope=0.01", read at compile time.
struct List {
  std::string_view text;

  // Empty past the last one.
  constexpr std::string_view item(int number) const {
    std::string_view rest = text;
    for (; number > 0; --number) rest = rest.find(',') == rest.npos ? "" : rest.substr(rest.find(',') + 1);
    return rest.substr(std::min(rest.find_first_not_of(" ()"), rest.size()));
  }
  constexpr std::string_view type(int number) const {
    return item(number).substr(0, item(number).find_first_of(" ,()"));
  }
  constexpr std::string_view name(int number) const {
    const std::string_view own = item(number).substr(0, item(number).find_first_of("=,"));
    return own.substr(0, own.find_last_not_of(' ') + 1).substr(own.find_first_not_of(' ', own.find(' ')));
  }
  constexpr int size() const {
    int count = 0;
    while (!type(count).empty()) ++count;
    return count;
  }
  constexpr int tensors_before(int number) const {
    return number == 0 ? 0 : tensors_before(number - 1) + (type(number - 1) == "Tensor");
  }
};

// Of a schema such as "(Tensor x, float slope=0.01) -> Tensor".
constexpr List arguments_in(std::string_view schema) {
  const std::string_view bracket = schema.substr(0, schema.rfind(')', schema.find("->")));
  return {bracket.substr(bracket.find('(') + 1)};
}

template <class Declared>
constexpr List arguments_of = arguments_in(Declared::actlab_schema);

// The C++ type of argument number i.
template <class Declared, int i>
using Argument =
    std::conditional_t<arguments_of<Declared>.type(i) == "Tensor", Tensor,
    std::conditional_t<arguments_of<Declared>.type(i) == "bool", bool,
    std::conditional_t<arguments_of<Declared>.type(i) == "int", int64_t, double>>>;

template <class T> constexpr const char* schema_type = "?";
template <> inline constexpr const char* schema_type<Tensor> = "Tensor";
template <> inline constexpr const char* schema_type<double> = "float";
template <> inline constexpr const char* schema_type<int64_t> = "int";
template <> inline constexpr const char* schema_type<bool> = "bool";

template <class... Types>
constexpr bool has_types(List list, const std::tuple<Types...>*) {
  int number = 0;
  return ((list.type(number++) == schema_type<std::decay_t<Types>>) && ...) && list.size() == sizeof...(Types);
}

template <class Result>
constexpr bool has_types(List list, const Result*) { return has_types(list, (const std::tuple<Result>*)nullptr); }

// PyTorch itself would take the bits of a number for a tensor's address, and crash.
template <class Result, class First, class... Rest>
constexpr bool schema_matches(std::string_view schema, Result (*)(First, Rest...)) {
  const size_t arrow = schema.find("->");
  return arrow != schema.npos && std::is_same_v<std::decay_t<First>, Tensor> &&
         has_types(arguments_in(schema), (const std::tuple<First, Rest...>*)nullptr) &&
         has_types({schema.substr(arrow + 2)}, (const Result*)nullptr);
}

// The schemas that follow from a declared one.
inline std::string backward_schema(List arguments) {
  std::string results = "Tensor";
  for (int k = 1; k < arguments.tensors_before(arguments.size()); ++k) results += ", Tensor";
  return "(Tensor grad_y, " + std::string(arguments.text) + ") -> (" + results + ")";
}

inline std::string in_place_schema(List arguments, const char* result = "Tensor(a!)") {
  std::string text(arguments.text);
  return "(" + text.insert(text.find("Tensor") + 6, "(a!)") + ") -> " + result;
}

inline void require_same_device(const Tensor& x, const Tensor& other) {
  REQUIRE(x.get_device_index() == other.get_device_index(),
          "expected all tensors on one device, got " + device_name(x) + " and " + device_name(other));
}

template <class NotATensor>
void require_same_device(const Tensor&, const NotATensor&) {}

// What every operator does around its launches: select the tensors' GPU, then ask whether CUDA
// accepted the launches. A launch returns nothing, so an unchecked one fails in silence.
template <class Name, auto function>
struct OperatorCall;

template <class Name, class Result, class First, class... Rest, Result (*function)(First, Rest...)>
struct OperatorCall<Name, function> {
  static Result call(const Tensor& x, Rest... rest) try {
    (require_same_device(x, rest), ...);
    int current = -1;
    cudaGetDevice(&current);
    std::optional<torch::stable::accelerator::DeviceGuard> device;
    if (current != x.get_device_index()) device.emplace(x.get_device_index());
    Result result = function(x, rest...);
    const cudaError_t status = cudaGetLastError();
    REQUIRE(status == cudaSuccess, "the launch failed: " + cudaGetErrorString(status));
    return result;
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(std::string(Name::text) + ": " + error.what());
  }
};

}  // namespace actlab

#define ACTLAB_OPERATOR(name, schema) ACTLAB_REGISTER(name, schema, name)

// `Operators` has forward and backward. The array makes nvcc compile their kernels, and its name tells actlab what
// kind they are, and that this backward takes a gradient with any strides.
#define ACTLAB_REGISTER_BOTH_PASSES(kind, name, schema, Operators)                                       \
  extern "C" {                                                                                           \
  __attribute__((visibility("default"))) void* actlab_##kind##_##name[] = {(void*)&Operators::forward,   \
                                                                           (void*)&Operators::backward}; \
  }                                                                                                      \
  ACTLAB_REGISTER(name, schema, Operators::forward)                                                      \
  ACTLAB_DERIVE(name##_backward, Operators::backward_schema(), Operators::backward, true)

#ifdef __CUDA_ARCH__  // nothing for nvcc's run over the device code
#define ACTLAB_REGISTER(name, schema, function)
#define ACTLAB_DERIVE(name, schema, function, is_wanted)
#else
// The variable tells ACTLAB_DERIVE that an operator of this name is written by hand.
#define ACTLAB_REGISTER(name, schema, function)                                                          \
  static_assert(actlab::schema_matches(schema, &function), "the schema does not fit " #name ". It takes " \
                "a Tensor first and returns one; float in a schema is double, int is int64_t");          \
  extern "C" { __attribute__((weak, visibility("protected"))) bool actlab_registers_##name; }            \
  ACTLAB_DEFINE(name, name##_name, #name schema, function, true)

// An operator that a declaration yields, unless one of that name is written by hand.
#define ACTLAB_DERIVE(name, schema, function, is_wanted)                                                 \
  extern "C" __attribute__((weak)) bool actlab_registers_##name;                                         \
  ACTLAB_DEFINE(name, name##_derived, (#name + schema).c_str(), function, (is_wanted) && !&actlab_registers_##name)

// actlab gives each build a namespace of its own in place of `my_kernels`. In another project the operators appear
// under torch.ops.my_kernels.
#define ACTLAB_DEFINE(name, Name, definition, function, is_wanted)                                       \
  struct Name { static constexpr const char* text = #name; };                                            \
  STABLE_TORCH_LIBRARY_FRAGMENT(my_kernels, m) { if (is_wanted) m.def(definition); }                     \
  STABLE_TORCH_LIBRARY_IMPL(my_kernels, CUDA, m) {                                                       \
    if (is_wanted) m.impl(#name, TORCH_BOX((&actlab::OperatorCall<Name, &function>::call)));             \
  }
#endif
