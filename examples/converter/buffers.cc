// Gives each value of a kernel a place in scratch memory. Values that are never alive together
// share bytes.

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "npu.h"
#include "tenon/passes/liveness.h"
#include "tenon/text/text.h"

namespace npu {
namespace {

using namespace tenon;

constexpr int64_t kAlignment = 64;
constexpr int64_t kMaxBufferBytes = int64_t{1} << 40;

struct Buffer {
  Value* value;
  LiveRange range;
  int64_t bytes = 0;
  int64_t offset = 0;
};

std::vector<Buffer> ListBuffers(const Graph& kernel) {
  const auto liveness = kernel.Analysis<Liveness>();
  std::vector<Buffer> buffers;
  for (Value& input : kernel.arguments()) buffers.push_back({&input, liveness->range(input)});
  for (const Node& node : kernel.nodes()) {
    if (IsInstruction(node)) buffers.push_back({&node.output(), liveness->range(node.output())});
  }
  return buffers;
}

// The lowest offset at which `buffer` is clear of `placed`, which is sorted by offset.
int64_t FirstFit(const Buffer& buffer, const std::vector<Buffer>& placed) {
  int64_t offset = 0;
  for (const Buffer& other : placed) {
    if (!other.range.Overlaps(buffer.range)) continue;
    if (offset + buffer.bytes <= other.offset) break;
    offset = std::max(offset, other.offset + other.bytes);
  }
  return offset;
}

absl::Status PlanBuffers(Graph& kernel, PassContext& context) {
  if (kernel.name().domain() != kKernelDomain) return absl::OkStatus();
  const int64_t batch = context.option("batch").AsInt();
  std::vector<Buffer> buffers = ListBuffers(kernel);
  for (Buffer& buffer : buffers) {
    const Type type = buffer.value->type();
    // Only the first size may be left to run time.
    Dim bytes = sizeof(float);
    for (int64_t i = 0; i < type.rank(); ++i) {
      bytes = bytes * (i == 0 && !type.dim(0).is_number() ? Dim(batch) : type.dim(i));
    }
    if (!bytes.is_number() || bytes.number() > kMaxBufferBytes) {
      return context.Refuse(absl::StrCat("no buffer can be planned for ", ToString(*buffer.value),
                                         ": ", ToString(type)));
    }
    buffer.bytes = (bytes.number() + kAlignment - 1) / kAlignment * kAlignment;
  }

  std::ranges::stable_sort(buffers, std::greater(), &Buffer::bytes);
  std::vector<Buffer> placed;
  int64_t scratch = 0;
  for (Buffer& buffer : buffers) {
    buffer.offset = FirstFit(buffer, placed);
    placed.insert(std::ranges::upper_bound(placed, buffer.offset, {}, &Buffer::offset), buffer);
    scratch = std::max(scratch, buffer.offset + buffer.bytes);
    kOffset.Set(*buffer.value, buffer.offset);
    kBytes.Set(*buffer.value, buffer.bytes);
  }
  kScratchBytes.Set(kernel, scratch);
  return absl::OkStatus();
}

void CheckBuffers(const Graph& kernel, Checker& checker) {
  if (kernel.name().domain() != kKernelDomain) return;
  std::vector<Buffer> alive;
  for (Buffer buffer : ListBuffers(kernel)) {
    const Value& value = *buffer.value;
    const Node& node = value.producer() != nullptr ? *value.producer() : kernel.boundary();
    if (!kOffset.Get(value) || !kBytes.Get(value)) {
      checker.FailAt(node, absl::StrCat(ToString(value), " has no buffer"));
      continue;
    }
    buffer.offset = *kOffset.Get(value);
    buffer.bytes = *kBytes.Get(value);
    std::erase_if(alive, [&](const Buffer& other) { return !other.range.Overlaps(buffer.range); });
    for (const Buffer& other : alive) {
      if (std::max(buffer.offset, other.offset) <
          std::min(buffer.offset + buffer.bytes, other.offset + other.bytes)) {
        checker.FailAt(node, absl::StrCat(ToString(value), " overwrites ", ToString(*other.value)))
            .About(value)
            .About(*other.value);
      }
    }
    alive.push_back(buffer);
  }
}

}  // namespace

void RegisterBuffers(Registry& registry) {
  // Two equal nodes that were given different buffers are no longer the same.
  registry.AddAnnotation(kOffset.key, {.on_merge = AnnotationPolicy::OnMerge::kRefuse});
  registry.AddInvariant({.name = "npu-buffers",
                         .summary = "Each value of a kernel has a buffer to itself while it lives",
                         .check_graph = CheckBuffers});
  registry.AddPass("npu-plan-buffers", "Places each value of a kernel in memory", PlanBuffers)
      .Option("batch", 1, "The largest batch that the program must take")
      .Promises("npu-buffers");
}

}  // namespace npu
