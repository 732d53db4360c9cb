#include "lib/debug/run_digest.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/pass/failure.h"
#include "tenon/text/text.h"

namespace tenon::debug {
namespace {

// Larger tensors are weights, which stay unread.
constexpr int64_t kMostDigestedElements = 64;

// A copy has other ids, and so other generated sizes, and it may list uses in another order.
size_t DigestOfEdits(std::span<const Edit> edits) {
  size_t sum = 0;
  for (const Edit& edit : edits) {
    if (edit.kind() > EditKind::kSetAttributes || edit.node().is_erased()) continue;
    std::string text = absl::StrCat(static_cast<int>(edit.kind()), ToString(edit.node().name()),
                                    edit.where().line());
    const bool sets_attributes =
        edit.kind() == EditKind::kCreate || edit.kind() == EditKind::kSetAttributes;
    for (const auto& [name, value] : sets_attributes ? edit.node().attributes() : Attributes()) {
      const bool is_weight =
          value.kind() == AttributeKind::kTensor && value.AsTensor().size() > kMostDigestedElements;
      absl::StrAppend(&text, name, is_weight ? "" : ToString(value));
    }
    sum += std::hash<std::string>()(text);
  }
  return sum;
}

}  // namespace

RunOptions RunDigest::Attach(RunOptions options) {
  options.after_pass = [this, earlier = options.after_pass](const PassEvent& event) {
    if (earlier) earlier(event);
    if (const size_t edits = DigestOfEdits(event.edits); edits != 0) {
      entries_.push_back({event.step.pass, event.position, NamePass(event), edits});
    }
  };
  options.on_broken_graph = [this, earlier = options.on_broken_graph](
                                const PassEvent& event, std::span<const Diagnostic> errors) {
    if (earlier) earlier(event, errors);
    entries_.push_back({event.step.pass, event.position, NamePass(event), 0, errors[0].message});
  };
  return options;
}

const RunDigest::Entry* RunDigest::FirstDeparture(const RunDigest& replay) const {
  const auto [own, other] =
      std::ranges::mismatch(entries_, replay.entries_, [](const Entry& a, const Entry& b) {
        return a.position == b.position && a.edits == b.edits;
      });
  if (other == replay.entries_.end()) return own != entries_.end() ? &*own : nullptr;
  return own != entries_.end() && own->position < other->position ? &*own : &*other;
}

}  // namespace tenon::debug
