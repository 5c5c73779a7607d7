// What a host function needs from PyTorch, on the stable ABI: tensors, their dtypes, and the stream.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <torch/csrc/stable/tensor.h>

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

inline std::string dtype_name(const Tensor& x) {
  switch (x.scalar_type()) {
    case ScalarType::Float: return "float32";
    case ScalarType::Half: return "float16";
    case ScalarType::BFloat16: return "bfloat16";
    case ScalarType::Double: return "float64";
    case ScalarType::Long: return "int64";
    case ScalarType::Int: return "int32";
    case ScalarType::Short: return "int16";
    case ScalarType::Char: return "int8";
    case ScalarType::Byte: return "uint8";
    case ScalarType::Bool: return "bool";
    case ScalarType::ComplexFloat: return "complex64";
    case ScalarType::ComplexDouble: return "complex128";
    default: return torch::headeronly::toString(x.scalar_type());
  }
}

inline std::string shape_name(const Tensor& x) {
  std::string text;
  for (int64_t size : x.sizes()) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "(" + text + (x.dim() == 1 ? ",)" : ")");
}

inline std::string device_name(const Tensor& x) {
  const int index = x.get_device_index();
  return index < 0 ? "cpu" : "cuda:" + std::to_string(index);
}

inline std::string number_name(double number) {
  char text[32];
  snprintf(text, sizeof text, "%g", number);
  return text;
}

inline std::string out_of_memory(const Tensor& x) {
  return "out of memory on " + device_name(x) + " for an input of shape " + shape_name(x);
}

// The message is put together only when the condition fails.
#define REQUIRE(condition, message) \
  if (condition) {} else throw std::runtime_error(std::string() + message)

// Whether the elements fill one stretch of memory in some order, as those of a transposed matrix do.
inline bool is_dense(const Tensor& x) {
  if (x.is_contiguous()) return true;
  const auto sizes = x.sizes(), strides = x.strides();
  for (int64_t filled = 1; filled < x.numel();) {
    size_t d = 0;
    while (d < sizes.size() && (sizes[d] == 1 || strides[d] != filled)) ++d;
    if (d == sizes.size()) return false;
    filled *= sizes[d];
  }
  return true;
}

// x itself if it is dense, else a copy that is.
inline Tensor dense(const Tensor& x) {
  if (is_dense(x)) return x;
  AtenTensorHandle copy = nullptr;
  REQUIRE(aoti_torch_clone(x.get(), &copy) == 0, out_of_memory(x));
  return Tensor(copy);
}

inline Tensor dense_float32(const Tensor& x) {
  REQUIRE(x.scalar_type() == ScalarType::Float, "expected float32, got " + dtype_name(x));
  return dense(x);
}

// Uninitialised memory on x's device. The C functions spare each build the parsing of stable/ops.h.
inline Tensor allocate(const Tensor& x, ScalarType dtype, int64_t rank, const int64_t* sizes,
                       const int64_t* strides) {
  using torch::stable::detail::from, torch::stable::detail::to;
  int32_t device_type = 0;
  AtenTensorHandle handle = nullptr;
  aoti_torch_get_device_type(x.get(), &device_type);
  const auto status = aoti_torch_empty_strided(rank, sizes, strides, to<int32_t>(from(dtype)),
                                               device_type, x.get_device_index(), &handle);
  REQUIRE(status == 0, out_of_memory(x));
  return Tensor(handle);
}

// An output with the shape and the memory order of a dense x.
inline Tensor output_like(const Tensor& x, ScalarType dtype) {
  REQUIRE(is_dense(x), "output_like needs a dense tensor: give it dense(x)");
  return allocate(x, dtype, x.dim(), x.sizes().data(), x.strides().data());
}

inline Tensor output_like(const Tensor& x) { return output_like(x, x.scalar_type()); }

inline Tensor new_vector(const Tensor& x, ScalarType dtype, int64_t length) {
  const int64_t stride = 1;
  return allocate(x, dtype, 1, &length, &stride);
}

// The queue in which PyTorch is putting its own work for x's device.
inline cudaStream_t current_stream(const Tensor& x) {
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(x.get_device_index(), &stream));
  return static_cast<cudaStream_t>(stream);
}

// How many blocks of `per_block` elements cover n, rounding up.
inline unsigned blocks_for(int64_t n, int64_t per_block) {
  REQUIRE(per_block > 0, "a block needs at least one thread, got " + std::to_string(per_block));
  const int64_t blocks = (n + per_block - 1) / per_block;
  REQUIRE(blocks < (int64_t(1) << 31), std::to_string(blocks) + " blocks are more than a grid holds");
  return unsigned(blocks);
}

// Calls body with a value of the C++ type that x's dtype stands for.
template <class Body>
void dispatch(const Tensor& x, Body body) {
  switch (x.scalar_type()) {
    case ScalarType::Float: return body(float());
    case ScalarType::Half: return body(__half());
    case ScalarType::BFloat16: return body(__nv_bfloat16());
    case ScalarType::Double: return body(double());
    default: REQUIRE(false, "expected float32, float16, bfloat16 or float64, got " + dtype_name(x));
  }
}

template <class T>
T* elements(const Tensor& x) { return static_cast<T*>(x.data_ptr()); }
