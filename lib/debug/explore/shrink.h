#pragma once

#include <string>

#include "lib/debug/explore/judge.h"

namespace tenon::debug::explore {

// A graph as text, with a judgement that has a finding.
struct Failure {
  std::string text;
  Judgement judgement;
};

// A graph with fewer nodes, attributes and elements that fails in the same way.
Failure Shrink(Context& context, Failure failure, Judge& judge, Trial trial);

}  // namespace tenon::debug::explore
