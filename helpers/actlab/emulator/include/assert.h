// A failed assert raises an error, as in a kernel on a GPU. The C library's would end the process.
#include_next <assert.h>

#if !defined(NDEBUG) && defined(__cplusplus)
#include "emulator/abi.h"
#undef assert
#define assert(...) ((__VA_ARGS__) ? void(0) : emulator_trap("failed assert(" #__VA_ARGS__ ")"))
#endif
