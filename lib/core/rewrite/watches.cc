#include "lib/core/rewrite/watches.h"

#include "lib/core/rewrite/rewrite_checks.h"

namespace tenon {
namespace {

constexpr int64_t kCrowd = 16;
constexpr int64_t kWakingsPerNode = 16;
constexpr int64_t kWakingsBesides = 1 << 14;

}  // namespace

Watches::Watches(size_t num_nodes)
    : allowance_(kWakingsBesides + kWakingsPerNode * static_cast<int64_t>(num_nodes)) {}

template <class Map, class Key>
void Watches::Wake(Map& watches, const Key* key) {
  const auto found = watches.find(key);
  if (found == watches.end()) return;
  const std::vector<Node*>& roots = found->second;
  const bool is_crowd = std::ssize(roots) > kCrowd;
  if (is_crowd) allowance_ -= std::ssize(roots);
  if (!is_crowd || allowance_ >= 0) woken_.insert(woken_.end(), roots.begin(), roots.end());
  watches.erase(found);
}

void Watches::Update(std::span<const Edit> edits) {
  if (of_nodes_.empty()) return;
  for (const Edit& edit : edits) {
    if (edit.kind() == EditKind::kSetType) Wake(of_nodes_, &edit.node());
    if (!ChangesComputation(edit)) continue;
    if (!edit.node().is_boundary()) Wake(of_nodes_, &edit.node());
    ForEachOperandConcerned(edit, [&](const Value& operand) { Wake(of_users_, &operand); });
    if (edit.kind() == EditKind::kSetInput || edit.kind() == EditKind::kEraseInput) {
      Wake(of_users_, edit.value());
    }
  }
}

}  // namespace tenon
