#pragma once

#include <string>
#include <vector>

#include "tenon/onnx/claims.h"
#include "tools/command.h"

namespace tenon::cli {

// Which of a model's claims to rely on.
struct AssumeFlag {
  std::vector<std::string> values;

  void Declare(Flags& flags);
  onnx::Claims Parse(const Session& session) const;
};

}  // namespace tenon::cli
