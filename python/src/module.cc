// The extension module: the library's options and results, in Python's types.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "python/src/call.h"
#include "python/src/text.h"
#include "tenon/driver/driver.h"
#include "tenon/support/version.h"

namespace tenon::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

// An element type as `.tir` spells it, a shape, and the bytes.
using Buffer = std::tuple<std::string, Shape,
                          nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>>;
using Texts = std::vector<Text>;
template <class Item>
using ByName = std::vector<std::pair<Text, Item>>;
// "x=1,n,?", or the name and the sizes.
using NewShape =
    std::variant<Text, std::pair<Text, std::vector<std::optional<std::variant<int64_t, Text>>>>>;

std::vector<std::string> ToStrings(const Texts& texts) {
  std::vector<std::string> strings(texts.size());
  std::ranges::transform(texts, strings.begin(), &Text::bytes);
  return strings;
}

// The options that a call was given outlive its model, so nothing need be held.
struct Borrowed final : TensorOwner {};

Tensor ToTensor(const Buffer& buffer) {
  const auto& [type_name, shape, bytes] = buffer;
  const std::optional<ElementType> type = ParseElementType(type_name);
  if (!type || CountBytes(*type, shape) != static_cast<int64_t>(bytes.size())) {
    throw nb::value_error("a tensor's bytes do not fit its element type and shape");
  }
  return Tensor::View(*type, shape, std::as_bytes(std::span(bytes.data(), bytes.size())),
                      std::make_shared<Borrowed>());
}

std::vector<Tensor> ToTensors(const std::vector<Buffer>& buffers) {
  std::vector<Tensor> tensors;
  std::ranges::transform(buffers, std::back_inserter(tensors), ToTensor);
  return tensors;
}

ShapeSetting ToShapeSetting(const NewShape& shape) {
  if (const Text* text = std::get_if<Text>(&shape)) return ShapeSetting(text->bytes);
  const auto& [input, sizes] = std::get<1>(shape);
  std::vector<AxisSize> axes;
  for (const auto& size : sizes) {
    if (!size) {
      axes.emplace_back();
    } else if (const int64_t* number = std::get_if<int64_t>(&*size)) {
      axes.emplace_back(*number);
    } else {
      axes.emplace_back(std::get<Text>(*size).bytes);
    }
  }
  return {input.bytes, axes};
}

// With the arrays that its tensors are views of.
struct Options : CallOptions {
  torch::Weights weights;
  std::vector<Buffer> arrays;

  Tensor Borrow(const Buffer& buffer) { return ToTensor(arrays.emplace_back(buffer)); }
};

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
  Define(options, "input_names",
         [](Options& o, const Texts& names) { o.optimize.input_names = ToStrings(names); });
  Define(options, "output_names",
         [](Options& o, const Texts& names) { o.optimize.output_names = ToStrings(names); });
  Define(options, "opset", [](Options& o, int64_t opset) { o.optimize.opset = opset; });
  Define(options, "weights", [](Options& o, const std::map<std::string, Buffer>& weights) {
    for (const auto& [name, buffer] : weights) o.weights.tensors[name] = o.Borrow(buffer);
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
  Define(options, "output", [](Options& o, const Text& path) { o.output = path.bytes; });
  Define(options, "external_data",
         [](Options& o, onnx::ExternalData where) { o.external_data = where; });
}

void DefineCheckOptions(nb::class_<Options>& options) {
  Define(options, "check", [](Options& o, bool on) { o.optimize.check = on; });
  Define(options, "inputs", [](Options& o, const std::vector<ByName<Buffer>>& runs) {
    for (const ByName<Buffer>& run : runs) {
      debug::Values& values = o.optimize.checking.inputs.emplace_back();
      for (const auto& [input, buffer] : run) values[input.bytes] = o.Borrow(buffer);
    }
  });
  Define(options, "runtime",
         [](Options& o, const Text& path) { o.optimize.checking.runtime.library = path.bytes; });
  Define(options, "timeout",
         [](Options& o, double seconds) { o.optimize.checking.runtime.timeout_seconds = seconds; });
  Define(options, "rtol", [](Options& o, double x) { o.optimize.checking.tolerance.relative = x; });
  Define(options, "atol", [](Options& o, double x) { o.optimize.checking.tolerance.absolute = x; });
}

// `spell` gives the keyword for an option and its value, or None if the function has none.
Diagnostic SpellHints(Diagnostic diagnostic, const nb::callable& spell) {
  for (const Hint& hint : std::exchange(diagnostic.hints, {})) {
    const auto keyword = nb::cast<std::optional<Text>>(spell(Text{hint.option}, Text{hint.value}));
    const std::string text = hint.before + (keyword ? keyword->bytes : hint.option) + hint.after;
    if (ToString(hint) == diagnostic.title) {
      diagnostic.title = text;
    } else if (keyword) {
      diagnostic.notes.push_back(text);
    }
  }
  return diagnostic;
}

nb::dict ToFields(const Diagnostic& diagnostic) {
  nb::dict fields;
  fields["severity"] = diagnostic.severity == Severity::kError     ? "error"
                       : diagnostic.severity == Severity::kWarning ? "warning"
                                                                   : "note";
  fields["title"] = Text{diagnostic.title};
  fields["code"] = Text{diagnostic.code};
  fields["message"] = Text{diagnostic.message};
  fields["location"] = Text{diagnostic.location};
  fields["snippet"] = Text{diagnostic.snippet};
  nb::list notes;
  for (const std::string& note : diagnostic.notes) notes.append(Text{note});
  fields["notes"] = nb::tuple(notes);
  fields["pass_name"] = Text{diagnostic.pass};
  fields["rule"] = Text{diagnostic.rule};
  fields["cpp_file"] = Text{diagnostic.cpp_file};
  fields["cpp_line"] = diagnostic.cpp_line;
  fields["_text"] = Text{Format(diagnostic)};
  return fields;
}

void DefineEnums(nb::module_& module) {
  nb::enum_<RunOutcome>(module, "Outcome")
      .value("DONE", RunOutcome::kDone)
      .value("WRONG_USAGE", RunOutcome::kBadPipeline)
      .value("BAD_MODEL", RunOutcome::kInvalidInput)
      .value("PASS_FAILED", RunOutcome::kPassFailed)
      .value("CANCELLED", RunOutcome::kCancelled);
  nb::enum_<OnFailure>(module, "OnFailure")
      .value("stop", OnFailure::kStop)
      .value("skip", OnFailure::kSkip);
  nb::enum_<onnx::ExternalData>(module, "ExternalData")
      .value("auto", onnx::ExternalData::kAuto)
      .value("always", onnx::ExternalData::kAlways)
      .value("never", onnx::ExternalData::kNever);
}

void DefineCall(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Call>(module, "Call")
      .def(nb::init<const Options&>(), nb::keep_alive<1, 2>())
      .def(
          "load", [](Call& call, const Text& path) { return call.Load(path.bytes); }, Unlocked())
      .def("load_bytes",
           [](Call& call, const nb::bytes& model) {
             const std::string_view bytes(model.c_str(), model.size());
             const nb::gil_scoped_release unlocked;
             return call.LoadBytes(bytes);
           })
      .def("verify", &Call::Verify, Unlocked())
      .def("optimize", &Call::Optimize, Unlocked())
      .def("compare",
           [](Call& call, const std::vector<Buffer>& inputs, const std::vector<Buffer>& outputs) {
             const TorchExample example = {ToTensors(inputs), ToTensors(outputs)};
             const nb::gil_scoped_release unlocked;
             return call.Compare(example);
           })
      .def("write",
           [](Call& call) {
             std::string bytes;
             {
               const nb::gil_scoped_release unlocked;
               if (call.Write(bytes)) call.Close();  // before the bytes are copied
             }
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("close", &Call::Close, Unlocked())
      .def_prop_ro("outcome", &Call::outcome)
      .def("diagnostics", [](const Call& call, const nb::callable& spell) {
        nb::list all;
        for (const Diagnostic& each : call.diagnostics())
          all.append(ToFields(SpellHints(each, spell)));
        return all;
      });
}

int Main(const Texts& arguments) {
  std::vector<const char*> argv = {"tenon"};
  for (const Text& argument : arguments) argv.push_back(argument.bytes.c_str());
  const nb::gil_scoped_release unlocked;
  return RunCommand(static_cast<int>(argv.size()), argv.data(), {.free_memory = false});
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is the macro's.
NB_MODULE(_native, module) {
  module.attr("version") = TENON_VERSION;
  module.def("main", Main, "arguments"_a);
  module.def("parse_byte_count", [](const Text& text) { return ParseByteCount(text.bytes); });
  DefineEnums(module);
  nb::class_<Options> options(module, "Options");
  options.def(nb::init<>());
  DefineInterfaceOptions(options);
  DefineRunOptions(options);
  DefineCheckOptions(options);
  DefineCall(module);
}

}  // namespace tenon::python
