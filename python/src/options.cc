#include "python/src/options.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "python/src/text.h"

namespace tenon::python {
namespace {

using Texts = std::vector<Text>;
template <class Item>
using ByName = std::vector<std::pair<Text, Item>>;
using Size = std::optional<std::variant<int64_t, Text>>;
// "x=1,n,?", or the name and the sizes.
using NewShape = std::variant<Text, std::pair<Text, std::vector<Size>>>;

std::vector<std::string> ToStrings(const Texts& texts) {
  std::vector<std::string> strings(texts.size());
  std::ranges::transform(texts, strings.begin(), &Text::bytes);
  return strings;
}

AxisSize ToAxisSize(const Size& size) {
  if (!size) return {};
  if (const int64_t* number = std::get_if<int64_t>(&*size)) return *number;
  return std::get<Text>(*size).bytes;
}

ShapeSetting ToShapeSetting(const NewShape& shape) {
  if (const Text* text = std::get_if<Text>(&shape)) return ShapeSetting(text->bytes);
  const auto& [input, sizes] = std::get<1>(shape);
  std::vector<AxisSize> axes;
  for (const Size& size : sizes) axes.push_back(ToAxisSize(size));
  return {input.bytes, axes};
}

// A property that can only be set.
template <class Setter>
void Define(nb::class_<Options>& options, const char* name, Setter set) {
  options.def_prop_rw(name, [](const Options&) { return nb::none(); }, set);
}

void DefineInterfaceOptions(nb::class_<Options>& options) {
  Define(options, "axis_names", [](Options& o, bool on) { o.optimize.assume.axis_names = on; });
  Define(options, "declared_shapes",
         [](Options& o, bool on) { o.optimize.assume.declared_shapes = on; });
  Define(options, "input_shape", [](Options& o, const std::vector<NewShape>& shapes) {
    for (const NewShape& shape : shapes) o.optimize.input_shapes.push_back(ToShapeSetting(shape));
  });
  Define(options, "input_type", [](Options& o, const Texts& settings) {
    for (const Text& setting : settings) o.optimize.torch.input_types.emplace_back(setting.bytes);
  });
  Define(options, "freeze_initializers",
         [](Options& o, bool on) { o.optimize.freeze_initializers = on; });
  Define(options, "keep_outputs",
         [](Options& o, const Texts& names) { o.optimize.keep_outputs = ToStrings(names); });
  Define(options, "cut_inputs",
         [](Options& o, const Texts& names) { o.optimize.cut_inputs = ToStrings(names); });
  Define(options, "drop_unused_inputs",
         [](Options& o, bool on) { o.optimize.drop_unused_inputs = on; });
  Define(options, "dim", [](Options& o, const ByName<Size>& sizes) {
    for (const auto& [name, size] : sizes)
      o.optimize.dims.emplace_back(name.bytes, ToAxisSize(size));
  });
  Define(options, "batch",
         [](Options& o, const Size& size) { o.optimize.batch = ToAxisSize(size); });
  Define(options, "batch_axis", [](Options& o, const ByName<std::optional<int64_t>>& axes) {
    for (const auto& [input, axis] : axes) o.optimize.batch_axes.emplace_back(input.bytes, axis);
  });
  Define(options, "rename", [](Options& o, const ByName<Text>& names) {
    for (const auto& [from, to] : names) o.optimize.rename.emplace_back(from.bytes, to.bytes);
  });
  Define(options, "bfloat16", [](Options& o, bool on) {
    o.optimize.dtype = on ? ElementType::kBFloat16 : ElementType::kFloat16;
  });
  Define(options, "input_names",
         [](Options& o, const Texts& names) { o.optimize.input_names = ToStrings(names); });
  Define(options, "output_names",
         [](Options& o, const Texts& names) { o.optimize.output_names = ToStrings(names); });
  Define(options, "opset", [](Options& o, int64_t opset) { o.optimize.opset = opset; });
  Define(options, "weights", [](Options& o, const std::map<std::string, Buffer>& weights) {
    for (const auto& [name, buffer] : weights) o.weights.tensors[name] = o.arrays.Borrow(buffer);
    o.optimize.torch.weights = &o.weights;
  });
  Define(options, "attributes", [](Options& o, const std::map<std::string, std::string>& literals) {
    o.weights.metadata.insert(literals.begin(), literals.end());
    o.optimize.torch.weights = &o.weights;
  });
}

void DefineRunOptions(nb::class_<Options>& options) {
  Define(options, "plugins",
         [](Options& o, const Texts& paths) { o.optimize.plugins = ToStrings(paths); });
  Define(options, "passes", [](Options& o, const Text& text) { o.optimize.passes = text.bytes; });
  Define(options, "skip",
         [](Options& o, const Texts& names) { o.optimize.run.skip = ToStrings(names); });
  Define(options, "exact", [](Options& o, bool on) { o.optimize.run.exact = on; });
  Define(options, "threads", [](Options& o, int threads) { o.optimize.run.threads = threads; });
  Define(options, "fold_budget",
         [](Options& o, int64_t bytes) { o.optimize.fold_budget.bytes = bytes; });
  Define(options, "on_failure",
         [](Options& o, OnFailure what) { o.optimize.run.on_failure = what; });
  Define(options, "report", [](Options& o, const Text& path) { o.optimize.report = path.bytes; });
  Define(options, "pass_timeout",
         [](Options& o, double seconds) { o.optimize.run.pass_timeout = seconds; });
  Define(options, "reproducer",
         [](Options& o, const Text& path) { o.optimize.reproducer = path.bytes; });
  Define(options, "explain",
         [](Options& o, const Texts& rules) { o.optimize.run.explain = ToStrings(rules); });
  Define(options, "keeps_dialect", [](Options& o, bool on) {
    if (on) o.optimize.output_format = FileFormat::kTir;
  });
  Define(options, "output", [](Options& o, const Text& path) { o.output = path.bytes; });
  Define(options, "external_data",
         [](Options& o, onnx::ExternalData where) { o.external_data = where; });
}

void DefineCheckOptions(nb::class_<Options>& options) {
  Define(options, "check", [](Options& o, bool on) { o.optimize.check = on; });
  Define(options, "inputs", [](Options& o, const std::vector<ByName<Buffer>>& runs) {
    for (const ByName<Buffer>& run : runs) {
      debug::Values& values = o.optimize.checking.inputs.emplace_back();
      for (const auto& [input, buffer] : run) values[input.bytes] = o.arrays.Borrow(buffer);
    }
  });
  Define(options, "runtime",
         [](Options& o, const Text& path) { o.optimize.checking.runtime.library = path.bytes; });
  Define(options, "timeout",
         [](Options& o, double seconds) { o.optimize.checking.runtime.timeout_seconds = seconds; });
  Define(options, "rtol", [](Options& o, double x) { o.optimize.checking.tolerance.relative = x; });
  Define(options, "atol", [](Options& o, double x) { o.optimize.checking.tolerance.absolute = x; });
}

}  // namespace

Tensor BorrowedArrays::Borrow(const Buffer& buffer) {
  const auto& [type_name, shape, bytes] = held_->buffers.emplace_back(buffer);
  const std::optional<ElementType> type = ParseElementType(type_name);
  if (!type || CountBytes(*type, shape) != static_cast<int64_t>(bytes.size())) {
    throw nb::value_error("a tensor's bytes do not fit its element type and shape");
  }
  return Tensor::View(*type, shape, std::as_bytes(std::span(bytes.data(), bytes.size())), held_);
}

void BindOptions(nb::module_& module) {
  nb::enum_<OnFailure>(module, "OnFailure")
      .value("stop", OnFailure::kStop)
      .value("skip", OnFailure::kSkip);
  nb::enum_<onnx::ExternalData>(module, "ExternalData")
      .value("auto", onnx::ExternalData::kAuto)
      .value("always", onnx::ExternalData::kAlways)
      .value("never", onnx::ExternalData::kNever);
  module.def("parse_byte_count", [](const Text& text) { return ParseByteCount(text.bytes); });
  nb::class_<Options> options(module, "Options");
  options.def(nb::init<>());
  DefineInterfaceOptions(options);
  DefineRunOptions(options);
  DefineCheckOptions(options);
}

}  // namespace tenon::python
