#pragma once

#include <utility>

namespace tenon::detail {

// The library's way to the private parts of public classes, each of which names it as a friend.
struct Access {
  // Of a Context, a Registry or a ShapeFacts.
  template <class Object>
  static auto& state(const Object& object) {
    return *object.state_;
  }
  // Of a PassContext.
  template <class Object>
  static auto& run(const Object& object) {
    return *object.run_;
  }
  // Of a Type.
  template <class Object>
  static const auto& storage(const Object& object) {
    return object.storage();
  }
  // Of a Pattern.
  template <class Object>
  static const auto& node(const Object& object) {
    return *object.node_;
  }
  // Calls a private constructor.
  template <class Object, class... Arguments>
  static Object Make(Arguments&&... arguments) {
    return Object(std::forward<Arguments>(arguments)...);
  }
};

}  // namespace tenon::detail
