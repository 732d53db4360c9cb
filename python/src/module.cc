// The extension module. A call from Python is a run of the command whose streams are in memory, so
// the two cannot come to differ.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/src/conversion.h"
#include "tenon/support/version.h"
#include "tools/driver.h"
#include "tools/embedding.h"
#include "tools/shrunk_input.h"

namespace tenon::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

// An element type as `.tir` spells it, a shape, and the bytes.
using Buffer = std::tuple<std::string, Shape,
                          nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>>;

// The arguments of a call outlive its session, so nothing need be held.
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

// Names in a model need not be UTF-8.
nb::object Text(const std::string& text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal(decoded);
}

nb::dict ToFields(const Diagnostic& diagnostic) {
  nb::dict fields;
  fields["severity"] = diagnostic.severity == Severity::kError     ? "error"
                       : diagnostic.severity == Severity::kWarning ? "warning"
                                                                   : "note";
  fields["title"] = Text(diagnostic.title);
  fields["code"] = Text(diagnostic.code);
  fields["message"] = Text(diagnostic.message);
  fields["location"] = Text(diagnostic.location);
  fields["snippet"] = Text(diagnostic.snippet);
  nb::list notes;
  for (const std::string& note : diagnostic.notes) notes.append(Text(note));
  fields["notes"] = nb::tuple(notes);
  fields["pass_name"] = Text(diagnostic.pass);
  fields["rule"] = Text(diagnostic.rule);
  fields["cpp_file"] = Text(diagnostic.cpp_file);
  fields["cpp_line"] = diagnostic.cpp_line;
  fields["_text"] = Text(Format(diagnostic));
  return fields;
}

std::vector<const char*> ToArgv(const std::vector<nb::bytes>& arguments) {
  std::vector<const char*> argv = {"tenon"};
  for (const nb::bytes& argument : arguments) argv.push_back(argument.c_str());
  return argv;
}

int Main(const std::vector<nb::bytes>& arguments) {
  const std::vector<const char*> argv = ToArgv(arguments);
  const nb::gil_scoped_release unlocked;
  return RunCommand(static_cast<int>(argv.size()), argv.data(), {.free_memory = false});
}

nb::tuple Call(const std::vector<nb::bytes>& arguments, const std::optional<nb::bytes>& model,
               const std::map<std::string, Buffer>& weights,
               const std::map<std::string, std::string>& attributes,
               const std::optional<std::vector<std::string>>& input_names,
               const std::optional<std::vector<std::string>>& output_names,
               const std::optional<std::tuple<std::vector<Buffer>, std::vector<Buffer>>>& example,
               const std::string& runtime, std::optional<double> timeout) {
  const std::vector<const char*> argv = ToArgv(arguments);
  const std::string_view input = model ? std::string_view(model->c_str(), model->size()) : "";
  cli::Embedding embedding;
  for (const auto& [name, buffer] : weights) embedding.weights.tensors[name] = ToTensor(buffer);
  embedding.weights.metadata.insert(attributes.begin(), attributes.end());
  std::optional<Example> run;
  if (example) run = {ToTensors(std::get<0>(*example)), ToTensors(std::get<1>(*example))};
  debug::OnnxRuntimeOptions options{.library = runtime};
  if (timeout) options.timeout_seconds = *timeout;
  embedding.before_writing = [&](cli::Session& session, Module& module) {
    if (input_names) NamePorts(session, module.main(), *input_names, output_names);
    if (run) CompareWithExample(session, module, *run, options);
  };

  int status = 0;
  {
    const nb::gil_scoped_release unlocked;
    embedding.input = InputFile::FromBytes(std::string(input), "<memory>");
    cli::Session session({}, &embedding);
    const cli::ShrunkInputHandler handler(session.files());
    status = cli::Run(session, static_cast<int>(argv.size()), argv.data());
    embedding.input = nullptr;
  }
  nb::list diagnostics;
  for (const Diagnostic& each : embedding.diagnostics) diagnostics.append(ToFields(each));
  return nb::make_tuple(status, diagnostics,
                        nb::bytes(embedding.output.data(), embedding.output.size()));
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is the macro's.
NB_MODULE(_native, module) {
  module.attr("version") = TENON_VERSION;
  module.def("main", Main, "arguments"_a);
  module.def("call", Call, "arguments"_a, nb::kw_only(), "model"_a = nb::none(),
             "weights"_a = nb::dict(), "attributes"_a = nb::dict(), "input_names"_a = nb::none(),
             "output_names"_a = nb::none(), "example"_a = nb::none(), "runtime"_a = "",
             "timeout"_a = nb::none());
}

}  // namespace tenon::python
