// What most extensions use of PyTorch: tensors, and the operators that they name, which come as headers of their own.
// A precompiled header does not keep template instances, so the real one costs each build ten seconds even then.
#pragma once

#define AT_PER_OPERATOR_HEADERS
#include <ATen/Dispatch.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <torch/version.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <iostream>
#include <numeric>

#include "../binding.h"

namespace torch {
using namespace at;
using std::nullopt, std::optional;
using Dtype = ScalarType;
constexpr Dtype kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong;
constexpr Dtype kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble, kF16 = kHalf, kF32 = kFloat, kF64 = kDouble;

template <class Function> Function* wrap_pybind_function(Function& function) { return &function; }
}  // namespace torch
