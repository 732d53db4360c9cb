#pragma once

#include <cstdint>
#include <string_view>

#include "tenon/ir/graph.h"

namespace tenon::onnx {

/// Before this, broadcasting and much else meant something different, so operators stay opaque.
inline constexpr int64_t kOldestOpset = 7;

/// The newest version of one of ONNX's own domains; 0 for any other domain.
int64_t NewestVersion(std::string_view domain);

/// The version to import of a domain that is used and was not imported.
int64_t DefaultVersion(std::string_view domain);

/// The version that the graph imports, or else the default one.
int64_t VersionIn(const Graph& graph, std::string_view domain);

/// The IR version that came out with a version of the default domain.
int64_t IrVersionFor(int64_t opset);

}  // namespace tenon::onnx
