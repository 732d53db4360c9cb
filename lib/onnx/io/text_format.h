#pragma once

// `.onnxtxt`, through ONNX's own parser and printer. Both functions may throw a Refusal.

#include <string>
#include <vector>

#include "lib/onnx/io/proto.h"
#include "tenon/ir/module.h"
#include "tenon/support/diagnostic.h"

namespace tenon::onnx {

// A refusal's message starts with "line:column: ".
void ParseText(const std::string& text, pb::ModelProto& model);

// Refuses a module that would not read back the same. `warnings` may be null.
std::string PrintText(const Module& module, std::vector<Diagnostic>* warnings);

}  // namespace tenon::onnx
