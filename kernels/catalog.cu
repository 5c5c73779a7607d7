// Five more activations, each from its formula alone: examples to copy from. All have PyTorch's default parameters.
#include "elementwise.cuh"

// x times the chance that a normal random number is below it. 1 + erf(...) would lose the digits of a small chance.
template <class Real>
__device__ Real gelu(Real x) { return x * normcdf(x); }
ACTLAB_ACTIVATION(gelu, "(Tensor x) -> Tensor")

// PyTorch's approximate="tanh". (1 + tanh(u)) / 2 is sigmoid(2 u), which is cheaper, and does not cancel.
template <class Real>
__device__ Real gelu_tanh(Real x) { return x * sigmoid(x * (1.5957691216057308 + 0.07135481627260025 * x * x)); }
ACTLAB_ACTIVATION(gelu_tanh, "(Tensor x) -> Tensor")

// x tanh(softplus(x)). Written out, the tanh undoes the logarithm, and one exp is left.
template <class Real>
__device__ Real mish(Real x) {
  const Real e = exp(x), n = e * (e + 2);
  const Real y = x * (n / (n + 2));
  return x > 20 ? x : y;  // n overflows at 45, long after the quotient has become 1
}
ACTLAB_ACTIVATION(mish, "(Tensor x) -> Tensor")

// log(1 + exp(x)), which is x itself long before exp overflows.
template <class Real>
__device__ Real softplus(Real x) {
  const Real y = log1p(exp(x));
  return x > 20 ? x : y;
}
ACTLAB_ACTIVATION(softplus, "(Tensor x) -> Tensor")

// Working out both sides and then choosing is quicker than a branch, on which a warp's lanes would disagree.
template <class Real>
__device__ Real elu(Real x) {
  const Real below_zero = expm1(x);
  return x > 0 ? x : below_zero;
}
ACTLAB_ACTIVATION(elu, "(Tensor x) -> Tensor")
