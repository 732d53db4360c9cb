#pragma once

// For refusing a change to a model's inputs and outputs.

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <span>
#include <string>
#include <vector>

#include "tenon/ir/graph.h"
#include "tenon/support/wording.h"

namespace tenon::onnx {

template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(Printable(absl::StrCat(parts...)));
}

// A near miss among `names`, or else the ports that the caller has to fill or can read.
inline std::string Alternatives(std::string_view wanted, std::span<const std::string> names,
                                std::span<const Port> ports, std::string_view noun) {
  constexpr size_t kMaxListed = 8;
  if (std::string near = Suggest(wanted, names); !near.empty()) return near;
  std::vector<std::string> listed;
  for (const Port& port : ports) {
    if (!port.default_value.is_null() || listed.size() > kMaxListed) continue;
    listed.push_back(listed.size() < kMaxListed ? absl::StrCat("'", port.name, "'") : "...");
  }
  return listed.empty() ? "" : absl::StrCat("; its ", noun, " are ", absl::StrJoin(listed, ", "));
}

}  // namespace tenon::onnx
