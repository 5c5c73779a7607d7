// The runtime is one unit, so that the standard headers are parsed once and the hooks can be inlined.
// Each part includes only parts above it. None of it is instrumented.
#include "state.h"
#include "casts.h"
#include "faults.h"
#include "progress.h"
#include "regions.h"
#include "races.h"
#include "memory.h"
#include "scheduler.h"
#include "launch.h"
#include "output.h"
#include "host_hooks.h"
#include "stand_ins.h"
