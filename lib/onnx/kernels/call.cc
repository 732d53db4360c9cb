#include "lib/onnx/kernels/call.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <limits>

#include "lib/core/support/limits.h"
#include "lib/onnx/kernels/indexing.h"
#include "tenon/ir/weights.h"

namespace tenon::onnx::kernels {
namespace {

// An empty tensor costs nothing to store whatever its other sizes are. With those limited, no
// stride overflows, and a loop over some of the axes of any tensor is short.
constexpr int64_t kMaxEmptyExtent = int64_t{1} << 24;
// Widening an operand multiplies its size, and so does a function that takes many steps.
constexpr int64_t kScratchFactor = 32;
constexpr int64_t kMinScratch = int64_t{1} << 20;

// The number of elements, with each empty axis taken as 1.
int64_t Extent(const Shape& shape) {
  Require(shape.size() <= kMaxRank);
  int64_t extent = 1;
  bool is_empty = false;
  for (const int64_t size : shape) {
    Require(size >= 0);
    is_empty |= size == 0;
    extent = Times(extent, std::max<int64_t>(size, 1));
  }
  if (is_empty && extent > kMaxEmptyExtent) Decline("an empty tensor has huge dimensions");
  return extent;
}

}  // namespace

void Decline(std::string_view reason) {
  throw Stop(Folding::Outcome::kDeclined, std::string(reason));
}
void Undefined(std::string_view reason) {
  throw Stop(Folding::Outcome::kUndefined, std::string(reason));
}
void DeclineInvalid() { Decline("the operands or attributes do not fit the operator"); }
void DeclineType() { Decline("no kernel for the element type"); }
void DeclineDisputed(std::string_view what) { Decline(absl::StrCat("runtimes differ on ", what)); }

const Tensor* Call::optional_input(size_t index) const {
  if (!folding_->has_input(index)) return nullptr;
  const Attribute& value = folding_->input(index);
  if (value.kind() != AttributeKind::kTensor) Decline("an operand is not a dense tensor");
  Extent(value.AsTensor().shape());
  return &value.AsTensor();
}

const Tensor& Call::input(size_t index) const {
  const Tensor* tensor = optional_input(index);
  Require(tensor != nullptr);
  return *tensor;
}

const Tensor& Call::matching_input(size_t index) const {
  const Tensor& tensor = input(index);
  Require(tensor.element_type() == input(0).element_type());
  return tensor;
}

int64_t Call::IntInput(size_t index) const {
  Require(input(index).size() == 1);
  return input(index).IntAt(0);
}

double Call::FloatInput(size_t index) const {
  Require(input(index).size() == 1);
  return input(index).DoubleAt(0);
}

const Attribute* Call::Find(std::string_view name) const {
  const Attribute* attribute = attributes_.Find(name);
  return attribute != nullptr && !attribute->is_null() ? attribute : nullptr;
}

int64_t Call::Int(std::string_view name) const {
  Require(Find(name) != nullptr);
  return Find(name)->AsInt();
}

int64_t Call::Int(std::string_view name, int64_t fallback) const {
  const Attribute* attribute = Find(name);
  return attribute != nullptr ? attribute->AsInt() : fallback;
}

bool Call::Flag(std::string_view name, bool fallback) const {
  const int64_t value = Int(name, fallback ? 1 : 0);
  if (value != 0 && value != 1) DeclineDisputed("flags other than 0 and 1");
  return value == 1;
}

float Call::Float(std::string_view name, float fallback) const {
  const Attribute* attribute = Find(name);
  return attribute != nullptr ? static_cast<float>(attribute->AsFloat()) : fallback;
}

std::string_view Call::String(std::string_view name, std::string_view fallback) const {
  const Attribute* attribute = Find(name);
  return attribute != nullptr ? attribute->AsString() : fallback;
}

ElementType Call::TypeAttribute(std::string_view name, ElementType fallback) const {
  const auto type = ElementTypeFromNumber(Int(name, static_cast<int64_t>(fallback)));
  Require(type && *type != ElementType::kUnknown);
  return *type;
}

std::optional<Shape> Call::Ints(std::string_view name) const {
  const Attribute* attribute = Find(name);
  if (attribute == nullptr) return std::nullopt;
  return attribute->kind() == AttributeKind::kInt ? Shape{attribute->AsInt()} : attribute->AsInts();
}

std::optional<Shape> Call::Ints(std::string_view name, size_t operand) const {
  const Tensor* tensor = optional_input(operand);
  if (tensor == nullptr) return Ints(name);
  Require(tensor->rank() <= 1 && IsInteger(tensor->element_type()));
  return tensor->ToInts();
}

Shape Call::RequiredInts(std::string_view name, size_t operand) const {
  std::optional<Shape> values = Ints(name, operand);
  Require(values.has_value());
  return *std::move(values);
}

void Call::Spend(int64_t bytes, int64_t work) {
  if (!folding_->Spend(bytes, work)) throw Stop(Folding::Outcome::kOverBudget, "");
}

int64_t Call::SpendOn(ElementType type, const Shape& shape, int64_t work_per_element) {
  const int64_t work = Times(Extent(shape), std::max<int64_t>(work_per_element, 1));
  const int64_t count = Product(shape);
  // A string takes at least its tag and its length in a file.
  const int64_t bits = Times(count, type == ElementType::kString ? 16 : BitWidth(type));
  Spend(bits == kSaturated ? kSaturated : CeilDivide(bits, 8), work);
  return count;
}

int64_t Call::scratch_limit() const {
  int64_t bytes = std::max<int64_t>(folding_->allowance().bytes, 0);
  for (const Attribute& value : folding_->inputs()) {
    if (value.kind() != AttributeKind::kTensor) continue;
    bytes = Plus(bytes, NumBytes(value.AsTensor()));
  }
  return std::max(Times(bytes, kScratchFactor), kMinScratch);
}

void Call::RequireScratch(int64_t bytes) {
  if (bytes > scratch_limit() || bytes == kSaturated) Spend(kSaturated, 0);
}

}  // namespace tenon::onnx::kernels
