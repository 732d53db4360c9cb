#pragma once

// Bisection replays a pipeline on copies. A pass that keeps state, or that edits a module which it
// was not given, does something else there. Digests of the two runs tell which pass that is.

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "tenon/pass/pass_manager.h"

namespace tenon::debug {

class RunDigest {
 public:
  // A run of a pass that failed, or that changed what is computed.
  struct Entry {
    const Pass* pass;
    int position;
    std::string name;
    size_t edits = 0;
    std::optional<std::string> failure;
  };

  // For one run, which the digest must outlive.
  RunOptions Attach(RunOptions options);
  // The first that only one of the two runs has; null if they did the same.
  const Entry* FirstDeparture(const RunDigest& replay) const;

 private:
  std::vector<Entry> entries_;
};

}  // namespace tenon::debug
