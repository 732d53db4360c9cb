#pragma once

#include <absl/status/statusor.h>

#include <utility>

#define TENON_RETURN_IF_ERROR(expression)                               \
  do {                                                                  \
    if (absl::Status tenon_status = (expression); !tenon_status.ok()) { \
      return tenon_status;                                              \
    }                                                                   \
  } while (false)

#define TENON_JOIN_INNER(a, b) a##b
#define TENON_JOIN(a, b) TENON_JOIN_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration
#define TENON_ASSIGN_OR_RETURN(target, expression)         \
  auto TENON_JOIN(tenon_result_, __LINE__) = (expression); \
  if (!TENON_JOIN(tenon_result_, __LINE__).ok()) {         \
    return TENON_JOIN(tenon_result_, __LINE__).status();   \
  }                                                        \
  target = *std::move(TENON_JOIN(tenon_result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
