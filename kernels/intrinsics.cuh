// The GPU's one-instruction approximations, by their short names.
#pragma once

#include "approximations.cuh"

using actlab::exp2_approx, actlab::flush_to_zero, actlab::reciprocal_approx, actlab::tanh_approx;
