#include "lib/debug/legs.h"

#include "lib/core/pass/failure.h"
#include "tenon/ir/clone.h"

namespace tenon::debug {

RunOptions LegRecorder::Attach(RunOptions options) {
  options.before_pass = [this, earlier = options.before_pass](const PassEvent& event) {
    if (earlier) earlier(event);
    if (before_ == nullptr && open_.end > open_.begin) before_ = Clone(event.module);
  };
  options.after_pass = [this, earlier = options.after_pass](const PassEvent& event) {
    if (earlier) earlier(event);
    if (!event.edits.empty()) Record(event);
  };
  return options;
}

void LegRecorder::Record(const PassEvent& event) {
  std::unique_ptr<Module> before = std::move(before_);
  const size_t run = open_.end++;
  if (!event.loss) return;
  if (run > open_.begin) legs_.push_back({{open_.begin, run}, std::move(before)});
  legs_.push_back({{run, run + 1}, Clone(event.module), event.loss, &event.step, NamePass(event)});
  open_.begin = open_.end;
}

std::vector<Leg> LegRecorder::Take() && {
  if (legs_.empty() || open_.end > open_.begin) legs_.push_back({open_});
  legs_.back().after = nullptr;
  return std::move(legs_);
}

}  // namespace tenon::debug
