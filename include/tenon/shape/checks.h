#pragma once

#include <string_view>

namespace tenon {

/// A node whose name starts with this is there to fail, on inputs that the graph is not made for.
/// Inference learns nothing from what makes the operators of such a graph fail, since it could then
/// prove the very condition that is checked, and a rewrite would remove both.
inline constexpr std::string_view kCheckPrefix = "tenon.check: ";

}  // namespace tenon
