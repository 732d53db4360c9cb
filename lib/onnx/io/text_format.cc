#include "lib/onnx/io/text_format.h"

#include <absl/strings/ascii.h>
#include <onnx/defs/parser.h>
#include <onnx/defs/printer.h>

#include <algorithm>
#include <clocale>
#include <limits>
#include <locale>
#include <sstream>

#include "lib/core/support/limits.h"
#include "lib/core/support/scanner.h"
#include "lib/older_packages/newer_fields.h"
#include "lib/onnx/io/export.h"
#include "lib/onnx/io/import.h"
#include "lib/onnx/io/node_labels.h"
#include "lib/onnx/io/node_order.h"

namespace tenon::onnx {
namespace {

// A graph in a node opens two brackets, and a type in a type one.
constexpr size_t kMaxOpenBrackets = 3 * kMaxNestingDepth + 16;

// ONNX's parser reads numbers with strtod, which follows the host's locale.
class ClassicLocale {
 public:
  ClassicLocale() : own_(newlocale(LC_ALL_MASK, "C", nullptr)), outer_(uselocale(own_)) {}
  ClassicLocale(const ClassicLocale&) = delete;
  ClassicLocale& operator=(const ClassicLocale&) = delete;
  ~ClassicLocale() {
    uselocale(outer_);
    if (own_ != nullptr) freelocale(own_);
  }

 private:
  locale_t own_;
  locale_t outer_;
};

[[noreturn]] void RefuseAt(std::string_view text, size_t offset, std::string_view message) {
  constexpr size_t kContext = 60;
  offset = std::min(offset, text.size());
  const LineCounter::Place place = LineCounter(text).Locate(text.data() + offset);
  const size_t start = offset - std::min<size_t>(place.column - 1, kContext);
  const size_t end = std::min(text.find('\n', offset), offset + kContext);
  const std::string_view line = absl::StripAsciiWhitespace(text.substr(start, end - start));
  Refuse(place.line, ":", place.column, ": ", message,
         offset == text.size() ? " (the file ends here)" : "", line.empty() ? "" : "\n  ",
         Printable(line));
}

// ONNX's parser recurses without a limit.
void CheckNesting(std::string_view text) {
  size_t depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '#') {
      i = std::min(text.find('\n', i), text.size());
    } else if (c == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
    } else if (c == '(' || c == '{' || c == '[' || c == '<') {
      if (++depth > kMaxOpenBrackets) {
        RefuseAt(text, i,
                 absl::StrCat("graphs or types nest past the limit of ", kMaxNestingDepth));
      }
    } else if (c == ')' || c == '}' || c == ']' || (c == '>' && i > 0 && text[i - 1] != '=')) {
      depth -= depth > 0 ? 1 : 0;
    }
  }
}

class Parser : public pb::OnnxParser {
 public:
  using OnnxParser::OnnxParser;
  size_t offset() const { return next_ - start_; }
};

// ONNX's printer takes these element types only from typed fields.
void WritePrintableTensor(const Tensor& tensor, pb::TensorProto& proto) {
  using enum ElementType;
  switch (const ElementType type = tensor.element_type()) {
    case kFloat32:
    case kFloat64:
    case kInt32:
    case kInt64:
    case kString:
      return WriteInlineTensor(tensor, proto);
    case kBool:
    case kInt8:
    case kInt16:
    case kUInt8:
    case kUInt16:
      for (const int64_t item : tensor.ToInts()) proto.add_int32_data(static_cast<int32_t>(item));
      return WriteTensorHeader(tensor, proto);
    case kUInt32:
    case kUInt64:
      for (const int64_t item : tensor.ToInts()) proto.add_uint64_data(static_cast<uint64_t>(item));
      return WriteTensorHeader(tensor, proto);
    default:
      Refuse("ONNX's text printer cannot write tensors of ", ToString(type),
             "; save as .onnx or .tir");
  }
}

bool ParserTakesLabels() {
  pb::NodeProto node;
  return Parser("[name] y = Relu(x)").Parse(node).IsOK();
}

template <class Model>
void PrintModel(const Model& model, std::ostream& stream) {
  if constexpr (requires { stream << model; }) {
    stream << model << '\n';
  } else {
    Refuse("the ONNX library of this build is too old to write text; save as .onnx or .tir");
  }
}

std::string Print(pb::ModelProto model, int digits) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  stream.precision(digits);
  // The printer forgets a function's defaults, but writes its plain attributes as they are.
  for (pb::FunctionProto& function : *model.mutable_functions()) {
    for (const pb::AttributeProto& attribute : DefaultsOf(function)) {
      stream << attribute;
      function.add_attribute(stream.str());
      stream.str("");
    }
  }
  PrintModel(model, stream);
  return std::move(stream).str();
}

template <class Message>
const Message* FirstDifferent(const Repeated<Message>& all, const Repeated<Message>& others) {
  for (int i = 0; i < all.size(); ++i) {
    if (i >= others.size() || all[i].SerializeAsString() != others[i].SerializeAsString()) {
      return &all[i];
    }
  }
  return nullptr;
}

// The part of `model` that `text` does not give back; empty if there is none.
std::string FindLoss(Context& context, const pb::ModelProto& model, const std::string& text) {
  pb::ModelProto again;
  const absl::Status status = Guard("all of it", [&] {
    pb::ModelProto parsed;
    ParseText(text, parsed);
    Export(*Import(context, parsed, ReadInlineTensor, nullptr), again, WritePrintableTensor,
           {.for_text = true});
  });
  if (!status.ok()) return std::string(status.message());
  if (again.SerializeAsString() == model.SerializeAsString()) return "";
  const pb::GraphProto& graph = model.graph();
  if (const auto* tensor = FirstDifferent(graph.initializer(), again.graph().initializer())) {
    return "the initializer " + Named(tensor->name());
  }
  if (const auto* node = FirstDifferent(graph.node(), again.graph().node())) {
    return Describe(*node);
  }
  if (const auto* function = FirstDifferent(model.functions(), again.functions())) {
    return "the function " + Named(function->name());
  }
  return "its types, training info, devices or quantization annotations";
}

}  // namespace

void ParseText(const std::string& text, pb::ModelProto& model) {
  if (const size_t zero = text.find('\0'); zero != std::string::npos) {
    RefuseAt(text, zero, "there is a zero byte in the text");
  }
  CheckNesting(text);
  const ClassicLocale locale;
  NodeLabels labels;
  const std::string readable = ParserTakesLabels() ? text : labels.Hide(text);
  Parser parser(readable.c_str());
  std::string message;
  try {
    const auto status = parser.Parse(model);
    if (status.IsOK()) return labels.Restore(model);
    // The cause is on the last line, after the parser's own idea of the place.
    const std::string_view all = absl::StripAsciiWhitespace(status.ErrorMessage());
    message = Printable(all.substr(all.rfind('\n') + 1));
  } catch (const std::logic_error&) {
    message = "the number is malformed or out of range";
  } catch (const std::runtime_error& error) {
    message = Printable(error.what());
  }
  RefuseAt(text, parser.offset(), message);
}

std::string PrintText(const Module& module, std::vector<Diagnostic>* warnings) {
  pb::ModelProto model;
  Export(module, model, WritePrintableTensor, {.for_text = true, .warnings = warnings});
  if (model.graph().sparse_initializer_size() > 0) {
    Refuse("ONNX's text syntax has no sparse tensors; save as .onnx or .tir");
  }
  // Reading mends what is stale, so compare with a copy that was read too.
  pb::ModelProto expected;
  Export(*Import(module.context(), model, ReadInlineTensor, nullptr), expected,
         WritePrintableTensor, {.for_text = true});
  // As few digits as give every number back.
  std::string loss;
  for (const int digits :
       {std::numeric_limits<float>::digits10, std::numeric_limits<float>::max_digits10,
        std::numeric_limits<double>::max_digits10}) {
    std::string text = Print(model, digits);
    loss = FindLoss(module.context(), expected, text);
    if (loss.empty()) return text;
  }
  Refuse("save as .onnx or .tir, as ONNX's text syntax would not give back ", loss);
}

}  // namespace tenon::onnx
