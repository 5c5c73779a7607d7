// A formula's packed, float8 and learned forms are built only when they are first used. actlab then puts that form's header
// before the formula's source, whose own declarations register nothing in that build, and the form's line after it.
#pragma once

#include "../elementwise.cuh"
#include "../reduce.cuh"
#include "row_inputs.cuh"

#undef ACTLAB_REGISTER
#undef ACTLAB_DERIVE
#undef ACTLAB_REGISTER_BOTH_PASSES
#define ACTLAB_REGISTER(...)
#define ACTLAB_DERIVE(...)
#define ACTLAB_REGISTER_BOTH_PASSES(...)

#ifndef ACTLAB_DEFINE  // in nvcc's run over the device code
#define ACTLAB_DEFINE(...)
#endif

// The variable makes nvcc compile the function's kernels.
#define ACTLAB_FORM(name, schema, function)    \
  void* actlab_form_##name = (void*)&function; \
  ACTLAB_DEFINE(name, name##_name, #name schema, function, true)
