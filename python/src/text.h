#pragma once

#include <nanobind/nanobind.h>

#include <string>

namespace tenon::python {

// A `str` or `bytes`. Paths and a model's names need not be UTF-8.
struct Text {
  std::string bytes;
};

}  // namespace tenon::python

template <>
struct nanobind::detail::type_caster<tenon::python::Text> {
  NB_TYPE_CASTER(tenon::python::Text, const_name("str | bytes"))

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const object encoded =
        PyBytes_Check(source.ptr())
            ? borrow(source)
            : steal(PyUnicode_AsEncodedString(source.ptr(), "utf-8", "surrogateescape"));
    if (!encoded.is_valid()) {
      PyErr_Clear();
      return false;
    }
    value.bytes.assign(PyBytes_AsString(encoded.ptr()), PyBytes_Size(encoded.ptr()));
    return true;
  }

  static handle from_cpp(const tenon::python::Text& text, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return PyUnicode_DecodeUTF8(text.bytes.data(), std::ssize(text.bytes), "backslashreplace");
  }
};
