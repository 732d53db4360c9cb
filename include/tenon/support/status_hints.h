#pragma once

#include <absl/status/status.h>

#include <vector>

#include "tenon/support/diagnostic.h"

namespace tenon {

/// The error with one more piece of advice. A pass's refusal shows it:
/// `return WithHint(context.Refuse(...), {...})`.
absl::Status WithHint(absl::Status error, const Hint& hint);

/// What WithHint has added, in order.
std::vector<Hint> HintsOf(const absl::Status& error);

}  // namespace tenon
