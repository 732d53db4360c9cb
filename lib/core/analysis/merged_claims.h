#pragma once

#include "tenon/ir/journal.h"

namespace tenon {

// A runtime believes a declared shape: it folds a Shape of the value, and plans its buffers by the
// names. So a value that got another's readers in these edits keeps only the sizes that are proved,
// or that the other declared too. If its claim is in an output, it gives up that output's name,
// which tells a writer to keep the two apart.
void WeakenMergedClaims(Savepoint& start);

}  // namespace tenon
