#include "tenon/support/error.h"

#include <absl/strings/str_cat.h>

namespace tenon {

void Index::ThrowOutOfRange(size_t size, const char* what) const {
  throw IrError(absl::StrCat(what, " index ", value_, " is out of range: there ",
                             size == 1 ? "is " : "are ", size),
                where_);
}

}  // namespace tenon
