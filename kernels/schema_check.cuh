// Compares an operator's schema with its C++ function at compile time. PyTorch itself would take
// the bits of a number for a tensor's address, and crash.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <string_view>
#include <tuple>

template <class T> constexpr const char* schema_type = "?";
template <> inline constexpr const char* schema_type<torch::stable::Tensor> = "Tensor";
template <> inline constexpr const char* schema_type<double> = "float";
template <> inline constexpr const char* schema_type<int64_t> = "int";
template <> inline constexpr const char* schema_type<bool> = "bool";

// Whether a list such as "Tensor x, float slope=0.01" has exactly these types.
template <class... Types>
constexpr bool list_matches(std::string_view list, const std::tuple<Types...>*) {
  for (std::string_view type : {std::string_view(schema_type<std::decay_t<Types>>)...}) {
    const size_t start = list.find_first_not_of(" (");
    if (start == list.npos) return false;
    list.remove_prefix(start);
    if (list.substr(0, list.find_first_of(" ,()")) != type) return false;
    const size_t comma = list.find(',');
    list.remove_prefix(comma == list.npos ? list.size() : comma + 1);
  }
  return list.empty();
}

template <class Result>
constexpr bool list_matches(std::string_view list, const Result*) {
  return list_matches(list, static_cast<const std::tuple<Result>*>(nullptr));
}

template <class Result, class First, class... Rest>
constexpr bool schema_matches(std::string_view schema, Result (*)(First, Rest...)) {
  const size_t arrow = schema.find("->");
  return arrow != schema.npos && std::is_same_v<std::decay_t<First>, torch::stable::Tensor> &&
         list_matches(schema.substr(0, arrow), static_cast<const std::tuple<First, Rest...>*>(nullptr)) &&
         list_matches(schema.substr(arrow + 2), static_cast<const Result*>(nullptr));
}
