#include "lib/core/rewrite/pacing.h"

#include <algorithm>
#include <utility>

#include "lib/core/rewrite/fold_region.h"

namespace tenon {
namespace {

// Computing this much of a constant takes about as long as making one operand.
constexpr int64_t kBytesPerPort = 256;
// A node up to this size costs no more than the rest of its rewrite.
constexpr int64_t kFreePorts = 64;
constexpr int64_t kGraphsPerWave = 4;
constexpr int64_t kPortsBesides = 4096;
constexpr int64_t kWaveGrowth = 16;
constexpr int64_t kLargestAllowance = int64_t{1} << 56;

}  // namespace

int64_t PortsForConstant(const Node& node) {
  // Most constants are single numbers, whose data is better left out of the cache.
  const Type type = node.num_outputs() == 1 ? node.output().type() : Type();
  if (type.has_rank() && type.rank() == 0 && BitWidth(type.element_type()) != 0) return 0;
  return BytesOf(node.FindAttribute("value")) / kBytesPerPort;
}

Pacing::Pacing(int64_t ports) : allowance_(kPortsBesides + kGraphsPerWave * ports) {}

bool Pacing::HasSpentAll(const Rule& rule, Node& root) {
  const auto found = spent_.find(&rule);
  if (found == spent_.end() || found->second <= allowance_) return false;
  waiting_.push_back(&root);
  return true;
}

void Pacing::Charge(const Rule& rule, std::span<const Edit> edits) {
  for (const Edit& edit : edits) {
    if (edit.kind() != EditKind::kCreate || edit.node().is_erased()) continue;
    if (const int64_t size = SizeInPorts(edit.node()); size > kFreePorts) spent_[&rule] += size;
  }
}

void Pacing::NoteMerge(const Rule& rule, std::span<const Edit> edits) {
  for (const Edit& edit : edits) {
    if (edit.kind() == EditKind::kCreate) merged_.emplace(&rule, &edit.node());
  }
}

bool Pacing::HasJustMerged(const Rule& rule, Node& root) {
  if (merged_.count({&rule, &root}) == 0) return false;
  waiting_.push_back(&root);
  return true;
}

std::vector<Node*> Pacing::StartNextWave() {
  allowance_ = std::min(kWaveGrowth * allowance_, kLargestAllowance);
  spent_.clear();
  merged_.clear();
  return std::exchange(waiting_, {});
}

}  // namespace tenon
