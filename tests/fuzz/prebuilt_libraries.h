#pragma once

// Sanitizer builds include this before anything else. Under a sanitizer, Abseil's hash tables and
// protobuf's messages get extra members, and would no longer match the installed libraries, which
// are built without one.

#ifdef __cplusplus
#include <absl/base/config.h>

#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
#endif
