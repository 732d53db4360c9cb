#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tenon/ir/element_type.h"
#include "tenon/support/error.h"
#include "tenon/support/tensor_owner.h"

namespace tenon {

/// Sizes that are all numbers; also a list of axes.
using Shape = std::vector<int64_t>;

/// The product of the sizes, unless one is negative or it overflows.
std::optional<int64_t> CountElements(std::span<const int64_t> shape);
/// The bytes that such a tensor stores, unless a size is negative or it overflows.
std::optional<int64_t> CountBytes(ElementType type, std::span<const int64_t> shape);

/// Immutable, shared tensor data; copying one copies a pointer.
///
/// Elements are row-major and little-endian. Those narrower than a byte are packed from the low
/// bits up, and a bool takes a byte. A view of a mapped file reads nothing until someone asks.
class Tensor {
 public:
  /// No tensor.
  Tensor() = default;
  /// Copies share the data.
  Tensor(const Tensor& other);
  Tensor(Tensor&&) noexcept = default;
  Tensor& operator=(const Tensor& other) { return *this = Tensor(other); }
  Tensor& operator=(Tensor&&) noexcept = default;
  ~Tensor() = default;

  /// A tensor of `shape` that holds `values`.
  template <class T>
  static Tensor Of(Shape shape, const std::vector<T>& values, Caller at = Caller::current()) {
    const auto fill = [&](std::span<T> out) {
      if (out.size() != values.size()) throw IrError("a tensor's values do not fill its shape", at);
      std::copy(values.begin(), values.end(), out.begin());
    };
    return Build<T>(std::move(shape), fill, at);
  }
  /// A tensor of rank 1.
  template <class T>
  static Tensor Vector(const std::vector<T>& values) {
    return Of<T>({static_cast<int64_t>(values.size())}, values);
  }
  /// A tensor of rank 0.
  template <class T>
  static Tensor Scalar(T value) {
    return Build<T>({}, [&](std::span<T> out) { out[0] = value; });
  }
  /// Calls `fill(std::span<T>)`, which must write every element.
  template <class T, class Fill>
  static Tensor Build(Shape shape, const Fill& fill, Caller at = Caller::current()) {
    auto [tensor, bytes] = Allocate(ElementTypeOf<T>(), std::move(shape), at);
    fill(std::span<T>(reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)));
    return tensor;
  }
  /// A tensor and its aligned, uninitialized bytes, to be written before the tensor is shared.
  static std::pair<Tensor, std::span<std::byte>> Allocate(ElementType type, Shape shape,
                                                          Caller at = Caller::current());
  /// Refers to `bytes`, which need no alignment, without copying them.
  static Tensor View(ElementType type, Shape shape, std::span<const std::byte> bytes,
                     std::shared_ptr<const TensorOwner> owner, Caller at = Caller::current());
  /// A tensor of `shape` that holds `values`.
  static Tensor Strings(Shape shape, std::vector<std::string> values,
                        Caller at = Caller::current());
  /// Converts to any integer, float or bool type: floats round to nearest even, integers wrap.
  static Tensor FromDoubles(ElementType type, Shape shape, std::span<const double> values,
                            Caller at = Caller::current());
  static Tensor FromInts(ElementType type, Shape shape, std::span<const int64_t> values,
                         Caller at = Caller::current());

  /// False for no tensor, on which the accessors throw IrError.
  explicit operator bool() const { return storage_ != nullptr; }
  /// What it holds, and in what shape.
  ElementType element_type(Caller at = Caller::current()) const;
  const Shape& shape(Caller at = Caller::current()) const;
  size_t rank(Caller at = Caller::current()) const { return shape(at).size(); }
  /// The number of elements.
  int64_t size(Caller at = Caller::current()) const;

  /// The stored bytes, perhaps unaligned. Empty for strings.
  std::span<const std::byte> bytes(Caller at = Caller::current()) const;
  /// The same bytes, aligned for the element type: an unaligned view is copied on first use.
  std::span<const std::byte> aligned_bytes(Caller at = Caller::current()) const;
  /// The elements. Throws IrError unless `T` is the element type.
  template <class T>
  std::span<const T> data(Caller at = Caller::current()) const {
    RequireElementType(ElementTypeOf<T>(), at);
    const std::span<const std::byte> all = aligned_bytes();
    return {reinterpret_cast<const T*>(all.data()), all.size() / sizeof(T)};
  }
  /// The elements of a tensor of strings.
  std::span<const std::string> strings(Caller at = Caller::current()) const;
  /// One element of any integer or bool type. A uint64 wraps.
  int64_t IntAt(Index index) const;
  /// One element of any integer, float or bool type.
  double DoubleAt(Index index) const;
  /// All elements, as IntAt and DoubleAt give them.
  std::vector<int64_t> ToInts(Caller at = Caller::current()) const;
  std::vector<double> ToDoubles(Caller at = Caller::current()) const;

  /// The same data under another shape with as many elements. Copies nothing.
  Tensor Reshaped(Shape shape, Caller at = Caller::current()) const;
  /// What keeps a view's bytes alive; null if the tensor owns them.
  const TensorOwner* owner(Caller at = Caller::current()) const;

  /// Bit for bit: 0.0 differs from -0.0, and a NaN equals itself.
  friend bool operator==(const Tensor& a, const Tensor& b);
  /// Reads only the ends of a large tensor, so that hashing leaves weights on disk.
  uint64_t Hash() const;

 private:
  friend class Attribute;
  friend int64_t NumBytes(const Tensor& tensor);
  struct Storage;
  explicit Tensor(std::shared_ptr<const Storage> storage) : storage_(std::move(storage)) {}
  const Storage& storage(Caller at) const;
  // A handle that lasts as long as the data does, and a pointer that keeps both.
  std::shared_ptr<const Tensor> Share() &&;
  void RequireElementType(ElementType type, Caller at) const;

  std::shared_ptr<const Storage> storage_;
};

}  // namespace tenon
