// The operators on strings whose results depend on no locale and no regular expression engine.

#include <absl/strings/ascii.h>

#include <algorithm>
#include <string>

#include "lib/onnx/kernels/numbers.h"

namespace tenon::onnx::kernels {
namespace {

void StringConcat(Call& call) {
  const Tensor& a = call.input(0);
  const Tensor& b = call.input(1);
  const Shape shape = BroadcastShapes(a.shape(), b.shape());
  std::vector<std::string> joined(call.SpendOn(ElementType::kString, shape));
  Odometer at(shape, {BroadcastStrides(a.shape(), shape), BroadcastStrides(b.shape(), shape)});
  for (std::string& text : joined) {
    const std::string& head = a.strings()[at.offset(0)];
    const std::string& tail = b.strings()[at.offset(1)];
    const int64_t length = std::ssize(head) + std::ssize(tail);
    call.Spend(length, length);
    text = head + tail;
    at.Next();
  }
  call.SetOutput(Tensor::Strings(shape, std::move(joined)));
}

// With no delimiter, runs of spaces split the text, and those at its ends are dropped.
std::vector<std::string_view> Split(std::string_view text, std::string_view delimiter,
                                    int64_t max_splits) {
  const bool at_spaces = delimiter.empty();
  if (at_spaces) {
    if (!std::ranges::all_of(text, absl::ascii_isprint)) DeclineDisputed("what white space is");
    text = absl::StripAsciiWhitespace(text);
    delimiter = " ";
  }
  std::vector<std::string_view> parts;
  if (text.empty()) return parts;
  for (size_t end = 0;
       std::ssize(parts) < max_splits && (end = text.find(delimiter)) != text.npos;) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + delimiter.size());
    if (at_spaces) text = absl::StripLeadingAsciiWhitespace(text);
  }
  parts.push_back(text);
  return parts;
}

void StringSplit(Call& call) {
  const Tensor& input = call.input();
  const int64_t max_splits = call.Int("maxsplit", kSaturated);
  Require(max_splits >= 0);
  Result<int64_t> counts(call, ElementType::kInt64, input.shape());
  std::vector<std::vector<std::string_view>> rows;
  int64_t width = 0;
  for (const std::string& text : input.strings()) {
    call.Spend(std::ssize(text), std::ssize(text));
    rows.push_back(Split(text, call.String("delimiter", ""), max_splits));
    counts[std::ssize(rows) - 1] = std::ssize(rows.back());
    width = std::max<int64_t>(width, std::ssize(rows.back()));
  }
  const Shape shape = Joined(input.shape(), {&width, 1});
  std::vector<std::string> parts(call.SpendOn(ElementType::kString, shape));
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    std::ranges::copy(rows[i], parts.begin() + i * width);
  }
  call.SetOutput(0, Tensor::Strings(shape, std::move(parts)));
  call.SetOutput(1, counts.Finish());
}

constexpr Kernel kStringKernels[] = {{"StringConcat", StringConcat}, {"StringSplit", StringSplit}};

}  // namespace

Kernels StringKernels() { return kStringKernels; }

}  // namespace tenon::onnx::kernels
