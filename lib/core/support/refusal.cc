#include "tenon/support/refusal.h"

#include "lib/core/support/strings.h"

namespace tenon {

std::string Named(std::string_view name) { return absl::StrCat("'", Printable(name), "'"); }

}  // namespace tenon
