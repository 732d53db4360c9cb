#include "tenon/ir/tensor.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <mutex>
#include <new>

#include "lib/core/ir/arena.h"
#include "lib/core/ir/deferred_tensor.h"
#include "lib/core/ir/float_formats.h"
#include "lib/core/ir/hash.h"
#include "lib/core/ir/tensor_bytes.h"
#include "lib/core/support/simd.h"
#include "tenon/ir/weights.h"

namespace tenon {

static_assert(std::endian::native == std::endian::little,
              "tensor bytes are used as they are stored");

// Most constants are scalars or short lists. An attribute that holds one is a single allocation.
struct Tensor::Storage : std::enable_shared_from_this<Storage> {
  // What an attribute points to. It does not count as an owner, but its copies do.
  Tensor self;
  ElementType type = ElementType::kUnknown;
  int64_t size = 0;
  // Empty if the owner is a recipe.
  std::span<const std::byte> bytes;
  const Recipe* recipe = nullptr;
  alignas(int64_t) std::array<std::byte, 16> small_data;
  int64_t num_bytes = 0;
  Shape shape;

  // Keeps any other data: a buffer, strings, `owner`, or the storage that this one reshapes.
  std::shared_ptr<const void> keeper;
  const TensorOwner* owner = nullptr;

  const std::vector<std::string>& strings() const {
    return *static_cast<const std::vector<std::string>*>(keeper.get());
  }

  // Of a large tensor, which hashing again would bring back from disk; 0 until it is known.
  mutable std::atomic<uint64_t> hash = 0;
  mutable std::once_flag aligned_once;
  mutable std::shared_ptr<std::byte[]> aligned_copy;

  Storage(ElementType element_type, Shape sizes, Caller at)
      : self({std::shared_ptr<void>(), this}), type(element_type), shape(std::move(sizes)) {
    const std::optional<int64_t> count = CountBytes(type, shape);
    if (!count) {
      throw IrError(absl::StrCat("no tensor has the shape [", absl::StrJoin(shape, ","), "]"), at);
    }
    size = *CountElements(shape);
    num_bytes = *count;
  }
};

namespace {

// A large tensor starts on a cache line, so that no vector straddles two. A very large one gets
// huge pages: faulting in small ones takes several times as long as a kernel takes to fill them.
std::shared_ptr<std::byte[]> AllocateBytes(size_t size) {
  constexpr size_t kCacheLine = 64;
  constexpr size_t kLarge = size_t{16} << 10;
  using detail::kHugePage;
  if (size < kLarge) return std::make_unique_for_overwrite<std::byte[]>(size);
  const std::align_val_t alignment{size < kHugePage ? kCacheLine : kHugePage};
  auto* bytes = static_cast<std::byte*>(::operator new(size, alignment));
#ifdef MADV_HUGEPAGE
  if (size >= kHugePage) madvise(bytes, size - size % kHugePage, MADV_HUGEPAGE);
#endif
  return {bytes, [=](std::byte* start) { ::operator delete(start, alignment); }};
}

uint64_t LoadBits(std::span<const std::byte> bytes, int width, size_t index) {
  if (width < 8) {
    const size_t bit = index * width;
    return (std::to_integer<uint64_t>(bytes[bit / 8]) >> (bit % 8)) & ((1U << width) - 1);
  }
  uint64_t bits = 0;
  if (width == 64) {
    std::memcpy(&bits, &bytes[index * 8], 8);
  } else if (width == 32) {
    std::memcpy(&bits, &bytes[index * 4], 4);
  } else {
    std::memcpy(&bits, &bytes[index * (width / 8)], width / 8);
  }
  return bits;
}

// Elements are stored in order, so the first of each byte clears it.
void StoreBits(std::span<std::byte> bytes, int width, size_t index, uint64_t bits) {
  if (width < 8) {
    const size_t bit = index * width;
    if (bit % 8 == 0) bytes[bit / 8] = {};
    bytes[bit / 8] |= static_cast<std::byte>((bits & ((1U << width) - 1)) << (bit % 8));
  } else if (width == 32) {
    std::memcpy(&bytes[index * 4], &bits, 4);
  } else {
    std::memcpy(&bytes[index * (width / 8)], &bits, width / 8);
  }
}

int64_t BitsToInt(ElementType type, uint64_t bits) {
  if (type == ElementType::kBool) return bits != 0 ? 1 : 0;
  const int unused = IsSignedInteger(type) ? 64 - BitWidth(type) : 0;
  return static_cast<int64_t>(bits << unused) >> unused;
}

double BitsToDouble(ElementType type, uint64_t bits) {
  if (type == ElementType::kFloat32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (type == ElementType::kFloat64) return std::bit_cast<double>(bits);
  if (type == ElementType::kUInt64) return static_cast<double>(bits);
  return IsFloat(type) ? DecodeFloat(type, static_cast<uint32_t>(bits))
                       : static_cast<double>(BitsToInt(type, bits));
}

uint64_t ToBits(ElementType type, double value, Caller at) {
  if (type == ElementType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (type == ElementType::kFloat64) return std::bit_cast<uint64_t>(value);
  if (type == ElementType::kBool) return value != 0 ? 1 : 0;
  if (IsFloat(type)) return EncodeFloat(type, value);
  if (!(value >= -0x1p63 && value < 0x1p64)) {
    throw IrError(absl::StrCat(value, " has no value as ", ToString(type)), at);
  }
  return value < 0 ? static_cast<uint64_t>(static_cast<int64_t>(value))
                   : static_cast<uint64_t>(value);
}

uint64_t ToBits(ElementType type, int64_t value, Caller at) {
  if (type == ElementType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  return IsInteger(type) ? static_cast<uint64_t>(value)
                         : ToBits(type, static_cast<double>(value), at);
}

void RequireIntegers(ElementType type, Caller at) {
  if (!IsInteger(type) && type != ElementType::kBool) {
    throw IrError(absl::StrCat("a tensor of ", ToString(type), " does not hold integers"), at);
  }
}

void RequireNumbers(ElementType type, Caller at) {
  if (!IsFloat(type) && !IsInteger(type) && type != ElementType::kBool) {
    throw IrError(absl::StrCat("a tensor of ", ToString(type), " does not hold real numbers"), at);
  }
}

template <class Number>
Tensor FromNumbers(ElementType type, Shape shape, std::span<const Number> values, Caller at) {
  RequireNumbers(type, at);
  if (CountElements(shape) != std::ssize(values)) {
    throw IrError("a tensor's values do not fill its shape", at);
  }
  auto [tensor, bytes] = Tensor::Allocate(type, std::move(shape), at);
  const int width = BitWidth(type);
  for (size_t i = 0; i < values.size(); ++i)
    StoreBits(bytes, width, i, ToBits(type, values[i], at));
  return tensor;
}

[[noreturn, gnu::noinline]] void ThrowEmpty(Caller at) {
  throw IrError("an empty Tensor handle was read", at);
}

std::string_view AsText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

std::optional<int64_t> CountElements(std::span<const int64_t> shape) {
  int64_t count = 1;
  bool overflowed = false;
  bool is_empty = false;
  for (const int64_t size : shape) {
    if (size < 0) return std::nullopt;
    is_empty |= size == 0;
    overflowed |= __builtin_mul_overflow(count, size, &count);
  }
  if (is_empty) return 0;
  return overflowed ? std::nullopt : std::optional(count);
}

std::optional<int64_t> CountBytes(ElementType type, std::span<const int64_t> shape) {
  const std::optional<int64_t> count = CountElements(shape);
  int64_t bits = 0;
  if (!count || __builtin_mul_overflow(*count, BitWidth(type), &bits)) return std::nullopt;
  return bits / 8 + (bits % 8 != 0 ? 1 : 0);
}

std::pair<Tensor, std::span<std::byte>> Tensor::Allocate(ElementType type, Shape shape, Caller at) {
  if (BitWidth(type) == 0) {
    throw IrError(absl::StrCat("a tensor of ", ToString(type), " has no bytes"), at);
  }
  auto storage = std::make_shared<Storage>(type, std::move(shape), at);
  const auto size = static_cast<size_t>(storage->num_bytes);
  std::span<std::byte> bytes(storage->small_data.data(), size);
  if (size > storage->small_data.size()) {
    std::shared_ptr<std::byte[]> buffer = AllocateBytes(size);
    bytes = {buffer.get(), size};
    storage->keeper = std::move(buffer);
  }
  storage->bytes = bytes;
  return {Tensor(std::move(storage)), bytes};
}

Tensor Tensor::View(ElementType type, Shape shape, std::span<const std::byte> bytes,
                    std::shared_ptr<const TensorOwner> owner, Caller at) {
  auto storage = std::make_shared<Storage>(type, std::move(shape), at);
  if (bytes.empty()) storage->recipe = dynamic_cast<const Recipe*>(owner.get());
  if (BitWidth(type) == 0 ||
      (storage->recipe == nullptr && storage->num_bytes != std::ssize(bytes))) {
    throw IrError("a tensor's bytes do not match its shape and element type", at);
  }
  storage->bytes = bytes;
  storage->owner = owner.get();
  storage->keeper = std::move(owner);
  return Tensor(std::move(storage));
}

Tensor Tensor::Strings(Shape shape, std::vector<std::string> values, Caller at) {
  auto storage = std::make_shared<Storage>(ElementType::kString, std::move(shape), at);
  if (storage->size != std::ssize(values))
    throw IrError("a tensor's values do not fill its shape", at);
  storage->keeper = std::make_shared<const std::vector<std::string>>(std::move(values));
  return Tensor(std::move(storage));
}

Tensor Tensor::FromDoubles(ElementType type, Shape shape, std::span<const double> values,
                           Caller at) {
  return FromNumbers(type, std::move(shape), values, at);
}

Tensor Tensor::FromInts(ElementType type, Shape shape, std::span<const int64_t> values, Caller at) {
  return FromNumbers(type, std::move(shape), values, at);
}

Tensor::Tensor(const Tensor& other)
    : storage_(other && &other == &other.storage_->self ? other.storage_->shared_from_this()
                                                        : other.storage_) {}

std::shared_ptr<const Tensor> Tensor::Share() && {
  const Tensor* self = &storage_->self;
  return {std::move(storage_), self};
}

[[gnu::always_inline]] inline const Tensor::Storage& Tensor::storage(Caller at) const {
  if (storage_ == nullptr) ThrowEmpty(at);
  return *storage_;
}

ElementType Tensor::element_type(Caller at) const { return storage(at).type; }
const Shape& Tensor::shape(Caller at) const { return storage(at).shape; }
int64_t Tensor::size(Caller at) const { return storage(at).size; }
const TensorOwner* Tensor::owner(Caller at) const { return storage(at).owner; }

int64_t NumBytes(const Tensor& tensor) { return tensor.storage(Caller::current()).num_bytes; }

std::span<const std::byte> Tensor::bytes(Caller at) const {
  const Storage& self = storage(at);
  return self.recipe != nullptr ? self.recipe->bytes() : self.bytes;
}

std::span<const std::byte> Tensor::aligned_bytes(Caller at) const {
  const Storage& self = storage(at);
  if (self.recipe != nullptr) return self.recipe->bytes();
  const size_t alignment = std::clamp(BitWidth(self.type) / 8, 1, 8);
  if (reinterpret_cast<uintptr_t>(self.bytes.data()) % alignment == 0) return self.bytes;
  std::call_once(self.aligned_once, [&self] {
    self.aligned_copy = AllocateBytes(self.bytes.size());
    std::ranges::copy(self.bytes, self.aligned_copy.get());
  });
  return {self.aligned_copy.get(), self.bytes.size()};
}

void Tensor::RequireElementType(ElementType type, Caller at) const {
  if (element_type(at) != type) {
    throw IrError(
        absl::StrCat("a tensor of ", ToString(element_type()), " was read as ", ToString(type)),
        at);
  }
}

std::span<const std::string> Tensor::strings(Caller at) const {
  RequireElementType(ElementType::kString, at);
  return storage_->strings();
}

int64_t Tensor::IntAt(Index index) const {
  const ElementType type = element_type(index.where());
  RequireIntegers(type, index.where());
  return BitsToInt(type, LoadBits(bytes(), BitWidth(type), index.Below(size(), "element")));
}

double Tensor::DoubleAt(Index index) const {
  const Storage& self = storage(index.where());
  const ElementType type = self.type;
  if (type == ElementType::kFloat32 && self.recipe == nullptr) {
    return BitsToDouble(type, LoadBits(self.bytes, 32, index.Below(self.size, "element")));
  }
  RequireNumbers(type, index.where());
  return BitsToDouble(type, LoadBits(bytes(), BitWidth(type), index.Below(size(), "element")));
}

std::vector<int64_t> Tensor::ToInts(Caller at) const {
  const Storage& self = storage(at);
  RequireIntegers(self.type, at);
  const int width = BitWidth(self.type);
  const std::span<const std::byte> all = bytes();
  std::vector<int64_t> values(self.size);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = BitsToInt(self.type, LoadBits(all, width, i));
  }
  return values;
}

std::vector<double> Tensor::ToDoubles(Caller at) const {
  const Storage& self = storage(at);
  RequireNumbers(self.type, at);
  const int width = BitWidth(self.type);
  const std::span<const std::byte> all = bytes();
  std::vector<double> values(self.size);
  if (self.type == ElementType::kFloat32) {
    ForEachVectorized(self.size, [to = values.data(), from = all.data()](int64_t i) {
      float value = 0;
      std::memcpy(&value, from + i * sizeof value, sizeof value);
      to[i] = value;
    });
    return values;
  }
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = BitsToDouble(self.type, LoadBits(all, width, i));
  }
  return values;
}

Tensor Tensor::Reshaped(Shape shape, Caller at) const {
  const Storage& self = storage(at);
  if (CountElements(shape) != self.size) {
    throw IrError(absl::StrCat("a tensor of ", self.size, " elements cannot take the shape [",
                               absl::StrJoin(shape, ","), "]"),
                  at);
  }
  auto reshaped = std::make_shared<Storage>(self.type, std::move(shape), at);
  reshaped->bytes = self.bytes;
  reshaped->recipe = self.recipe;
  reshaped->owner = self.owner;
  reshaped->keeper = self.keeper;
  if (self.bytes.data() == self.small_data.data()) reshaped->keeper = self.shared_from_this();
  return Tensor(std::move(reshaped));
}

bool operator==(const Tensor& a, const Tensor& b) {
  return a.storage_ == b.storage_ || SameTensor(a, b, /*threads=*/1);
}

uint64_t Tensor::Hash() const {
  if (storage_ == nullptr) return 0;
  if (const uint64_t known = storage_->hash.load(std::memory_order_relaxed)) return known;
  auto hash = static_cast<uint64_t>(storage_->type);
  for (const int64_t size : storage_->shape) hash = MixHash(hash, static_cast<uint64_t>(size));
  if (storage_->type == ElementType::kString) {
    for (const std::string& text : storage_->strings()) hash = MixHash(hash, text);
  }
  constexpr size_t kEnd = kHashedEndBytes;
  constexpr int64_t kMostReadWhole = 512;
  if (storage_->num_bytes <= kMostReadWhole) return MixHash(hash, AsText(bytes()));
  const Recipe* recipe = storage_->recipe;
  const std::string_view text = AsText(recipe != nullptr ? recipe->ends() : storage_->bytes);
  hash = MixHash(MixHash(hash, text.substr(0, kEnd)), text.substr(text.size() - kEnd));
  storage_->hash.store(hash, std::memory_order_relaxed);
  ReleaseBytes(*this);
  return hash;
}

}  // namespace tenon
