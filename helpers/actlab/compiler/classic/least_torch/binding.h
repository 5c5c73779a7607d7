// PYBIND11_MODULE and m.def for plain functions of the usual types. Anything else does not compile, and gets pybind11.
#pragma once

#include <ATen/core/Tensor.h>
#include <Python.h>

#include <functional>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

// Of libtorch_python, whose headers need pybind11.
extern C10_IMPORT PyObject* THPVariableClass;
C10_IMPORT PyObject* THPVariable_Wrap(const at::TensorBase&);
namespace torch {
C10_IMPORT void translate_exception_to_python(const std::exception_ptr&);
}

namespace emulator::binding {

using Owned = std::unique_ptr<PyObject, decltype(&Py_DecRef)>;
inline Owned own(PyObject* object) { return {object, Py_DecRef}; }

template <class T> constexpr bool is_integer = std::is_integral_v<T> && sizeof(T) > 1;

// Each says whether pybind11 would take the object.
inline bool read(PyObject* from, at::Tensor& to) {
  if (PyObject_IsInstance(from, THPVariableClass) != 1) return false;
  auto* held = static_cast<c10::TensorImpl*>(PyLong_AsVoidPtr(own(PyObject_GetAttrString(from, "_cdata")).get()));
  to = at::Tensor(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(held));
  return true;
}
template <class T> std::enable_if_t<is_integer<T>, bool> read(PyObject* from, T& to) {
  const Owned number = own(PyFloat_Check(from) || !PyNumber_Check(from) ? nullptr : PyNumber_Long(from));
  const long long value = number ? PyLong_AsLongLong(number.get()) : 0;
  to = T(value);
  return number && !PyErr_Occurred() && (long long)to == value && (std::is_signed_v<T> || value >= 0);
}
template <class T> std::enable_if_t<std::is_floating_point_v<T>, bool> read(PyObject* from, T& to) {
  return to = T(PyFloat_AsDouble(from)), !PyErr_Occurred();
}
inline bool read(PyObject* from, bool& to) {
  const PyNumberMethods* number = Py_TYPE(from)->tp_as_number;
  return number && number->nb_bool && (to = number->nb_bool(from), !PyErr_Occurred());
}
template <class T> bool read(PyObject* from, std::vector<T>& to) {
  if (!PySequence_Check(from) || PyUnicode_Check(from) || PyBytes_Check(from)) return false;
  for (Py_ssize_t i = 0, count = PySequence_Size(from); i < count; ++i) {
    const Owned item = own(PySequence_GetItem(from, i));
    if (!item || !read(item.get(), to.emplace_back())) return false;
  }
  return !PyErr_Occurred();
}
template <class T> bool read(PyObject* from, std::optional<T>& to) { return from == Py_None || read(from, to.emplace()); }

template <class T> std::enable_if_t<std::is_same_v<T, at::Tensor>, PyObject*> written(const T& tensor) {
  return THPVariable_Wrap(tensor);
}
template <class T> PyObject* written(const std::vector<T>& items) {
  PyObject* list = PyList_New(items.size());
  for (size_t i = 0; i < items.size(); ++i) PyList_SET_ITEM(list, i, written(items[i]));
  return list;
}
template <class... T> PyObject* written(const std::tuple<T...>& items) {
  return std::apply([](const T&... item) { return PyTuple_Pack(sizeof...(T), own(written(item)).get()...); }, items);
}

template <class Result, class... Parameters> struct Bound {
  Result (*function)(Parameters...);
  PyMethodDef method;

  static PyObject* call(PyObject* self, PyObject* given, PyObject* keywords) {
    const Bound& bound = *static_cast<Bound*>(PyCapsule_GetPointer(self, nullptr));
    std::tuple<std::decay_t<Parameters>...> values;
    Py_ssize_t place = 0;
    const auto read_all = [&](auto&... value) { return (read(PyTuple_GET_ITEM(given, place++), value) && ...); };
    const bool has_keywords = keywords && PyDict_Size(keywords);
    if (has_keywords || PyTuple_GET_SIZE(given) != sizeof...(Parameters)) {
      return PyErr_Format(PyExc_TypeError, "%s(): incompatible function arguments. It takes %zu, and no keywords.",
                          bound.method.ml_name, sizeof...(Parameters));
    }
    if (!std::apply(read_all, values)) {
      return PyErr_Format(PyExc_TypeError, "%s(): incompatible function arguments. Argument %zd cannot be this %s.",
                          bound.method.ml_name, place, Py_TYPE(PyTuple_GET_ITEM(given, place - 1))->tp_name);
    }
    try {
      if constexpr (std::is_void_v<Result>) return std::apply(bound.function, values), Py_NewRef(Py_None);
      else return written(std::apply(bound.function, values));
    } catch (...) {
      return torch::translate_exception_to_python(std::current_exception()), nullptr;
    }
  }
};

struct Module {
  PyObject* python;

  template <class Result, class... Parameters>
  Module& def(const char* name, Result (*function)(Parameters...), const char* doc = "") {
    using Its = Bound<Result, Parameters...>;
    Its* bound = new Its{function, {name, (PyCFunction)(void*)Its::call, METH_VARARGS | METH_KEYWORDS, doc}};
    PyModule_AddObject(python, name, PyCFunction_New(&bound->method, PyCapsule_New(bound, nullptr, nullptr)));
    return *this;
  }
};

}  // namespace emulator::binding

#define PYBIND11_MODULE(name, variable)                                             \
  static void emulator_bind(::emulator::binding::Module&);                          \
  PyMODINIT_FUNC C10_CONCATENATE(PyInit_, name)() {                                 \
    static PyModuleDef definition{PyModuleDef_HEAD_INIT, C10_STRINGIZE(name), nullptr, -1}; \
    ::emulator::binding::Module module{PyModule_Create(&definition)};               \
    return emulator_bind(module), module.python;                                    \
  }                                                                                 \
  static void emulator_bind(::emulator::binding::Module& variable)
