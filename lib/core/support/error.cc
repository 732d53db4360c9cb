#include "tenon/support/error.h"

#include <absl/strings/str_cat.h>

namespace tenon {

IrError::IrError(const std::string& message, Caller where)
    : std::logic_error(message), where_(where) {
  if (where.is_cpp()) return;
  struct OwnedLine {
    std::string file;
    std::string function;
    SourceLine line;
  };
  const auto owned = std::make_shared<OwnedLine>();
  owned->file = where.file_name();
  owned->function = where.function_name();
  owned->line = {owned->file.c_str(), where.line(), owned->function.c_str()};
  kept_line_ = {owned, &owned->line};
  where_ = Caller(kept_line_.get());
}

void Index::ThrowOutOfRange(size_t size, const char* what) const {
  throw IrError(absl::StrCat(what, " index ", value_, " is out of range: there ",
                             size == 1 ? "is " : "are ", size),
                where_);
}

}  // namespace tenon
