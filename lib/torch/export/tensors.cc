#include "lib/torch/export/tensors.h"

#include <algorithm>

#include "lib/onnx/kernels/strided.h"
#include "tenon/ir/dim.h"
#include "tenon/support/limits.h"
#include "tenon/support/refusal.h"

namespace tenon::torch::exported {
namespace {

constexpr int64_t kMinGatheredLate = int64_t{64} << 10;

Shape StoredNumbers(std::string_view name, Field list) {
  Shape numbers;
  for (const Field item : list.Items()) numbers.push_back(item["as_int"].Int());
  if (numbers.size() > kMaxRank) {
    Refuse("the weight ", Named(name), " has more axes than the limit of ", kMaxRank);
  }
  return numbers;
}

}  // namespace

Dtype DtypeOf(Field scalar_type) {
  using enum ElementType;
  // clang-format off
  constexpr std::pair<int64_t, Dtype> kScalarTypes[] = {
      {1, {kUInt8, 0}}, {2, {kInt8, 1}}, {3, {kInt16, 2}}, {4, {kInt32, 3}}, {5, {kInt64, 4}},
      {6, {kFloat16, 5}}, {7, {kFloat32, 6}}, {8, {kFloat64, 7}}, {10, {kComplex64, 9}},
      {11, {kComplex128, 10}}, {12, {kBool, 11}}, {13, {kBFloat16, 15}}, {28, {kUInt16, 27}},
      {29, {kFloat8E4M3FN, 24}}, {30, {kFloat8E5M2, 23}}, {31, {kFloat8E4M3FNUZ, 26}},
      {32, {kFloat8E5M2FNUZ, 25}}};
  // clang-format on
  const int64_t wanted = scalar_type.Int();
  for (const auto& [code, dtype] : kScalarTypes) {
    if (code == wanted) return dtype;
  }
  Refuse("the dtype with the number ", wanted, " is not supported");
}

ElementType DenseElementType(Field meta) {
  constexpr int64_t kStrided = 7;
  if (const std::optional<Field> layout = meta.Find("layout");
      layout && layout->Int() != kStrided) {
    Refuse("a tensor is sparse; only dense ones are supported");
  }
  return DtypeOf(meta["dtype"]).element;
}

StoredWeight::StoredWeight(std::string_view name, Field meta, std::span<const std::byte> memory,
                           std::shared_ptr<const TensorOwner> owner)
    : element_(DenseElementType(meta)),
      sizes_(StoredNumbers(name, meta["sizes"])),
      strides_(StoredNumbers(name, meta["strides"])),
      owner_(std::move(owner)) {
  const std::optional<int64_t> size = CountBytes(element_, sizes_);
  if (!size || strides_.size() != sizes_.size() ||
      std::ranges::any_of(strides_, [](int64_t stride) { return stride < 0; })) {
    Refuse("the weight ", Named(name), " has impossible sizes or strides");
  }
  // A Dim becomes unknown where it would overflow.
  Dim reach = 1;
  for (size_t i = 0; i < sizes_.size(); ++i) reach = reach + Dim(sizes_[i] - 1) * strides_[i];
  reach = *size == 0 ? Dim(0) : reach * (BitWidth(element_) / 8);
  if (!reach.is_number() || reach.number() > std::ssize(memory)) {
    Refuse("the weight ", Named(name), " has ", std::ssize(memory),
           " bytes, which is too few for its dtype and sizes",
           std::ssize(memory) == 0 ? "; was the module on the meta device?" : "");
  }
  bytes_ = memory.first(reach.number());
}

bool StoredWeight::IsTiedTo(const StoredWeight& other) const {
  return bytes_.data() == other.bytes_.data() && element_ == other.element_ &&
         sizes_ == other.sizes_ && strides_ == other.strides_;
}

int64_t StoredWeight::growth() const {
  return std::max<int64_t>(CountBytes(element_, sizes_).value() - std::ssize(bytes_), 0);
}

Tensor StoredWeight::ToTensor() const {
  const Tensor flat =
      Tensor::View(element_, {std::ssize(bytes_) * 8 / BitWidth(element_)}, bytes_, owner_);
  if (bytes_.empty() || IsContiguous(sizes_, strides_)) return flat.Reshaped(sizes_);
  const onnx::kernels::StridedCopy gather{sizes_, strides_};
  const bool is_large = CountBytes(element_, sizes_) >= kMinGatheredLate;
  return is_large ? gather.Deferred(flat) : gather(flat);
}

bool IsContiguous(const Shape& sizes, const Shape& strides) {
  Dim expected = 1;
  for (size_t i = sizes.size(); i-- > 0; expected = expected * sizes[i]) {
    if (sizes[i] != 1 && !(expected == strides[i])) return false;
  }
  return true;
}

}  // namespace tenon::torch::exported
