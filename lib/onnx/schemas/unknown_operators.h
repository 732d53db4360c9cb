#pragma once

#include <cstdint>
#include <string>

#include "tenon/pass/registry.h"

namespace tenon::onnx {

// The first version after `version` that has the operator; 0 if there is none.
int64_t FirstLaterVersion(const OpName& op, int64_t version);
// "; did you mean 'Relu'?", or empty.
std::string SuggestOperator(const OpName& op);

// From now on, a pass is blamed if it makes an operator that one of ONNX's own domains lacks.
void CloseOwnDomains(Registry& registry);

}  // namespace tenon::onnx
