#pragma once

#include <string>
#include <string_view>

namespace tenon::torch {

// "aten::gt" for "aten::greater", "aten::gt_" for "aten::greater_", and any name that is no alias
// as it is. Readers give each operator this name, so that no pass needs to know the others.
std::string CanonicalName(std::string_view qualified);

}  // namespace tenon::torch
