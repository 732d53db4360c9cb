#include "tools/assume_flag.h"

#include <absl/strings/str_cat.h>

#include "tenon/support/wording.h"
#include "tools/pipeline_flags.h"

namespace tenon::cli {

void AssumeFlag::Declare(Flags& flags) {
  flags.Add(
      "--assume CLAIMS", values,
      "Rely on what the model only claims: axis-names (input axes of one name have one size), "
      "declared-shapes (those after unknown operators are right, and the conditions of a .pt2 "
      "file hold)");
}

onnx::Claims AssumeFlag::Parse(const Session& session) const {
  onnx::Claims claims;
  for (const std::string& name : SplitNames(values)) {
    if (name == "axis-names") {
      claims.axis_names = true;
    } else if (name == "declared-shapes") {
      claims.declared_shapes = true;
    } else {
      session.Fail(Exit::kUsage,
                   absl::StrCat("--assume takes axis-names and declared-shapes, not '",
                                Printable(name), "'"));
    }
  }
  return claims;
}

}  // namespace tenon::cli
