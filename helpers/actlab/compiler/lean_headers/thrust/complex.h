// Under nvcc, PyTorch's stable headers include Thrust for conversions between complex types, and
// parsing it is a third of a build. A source that includes neither gets these declarations instead.
#pragma once

namespace thrust {
template <class T> struct complex;
template <class T> complex<T> polar(const T& radius, const T& angle);
}  // namespace thrust
