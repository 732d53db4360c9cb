#include "tenon/pass/trace.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "lib/core/support/strings.h"

namespace tenon {
namespace {

std::string JsonString(std::string_view text) {
  return absl::StrCat("\"", absl::StrReplaceAll(Printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}}),
                      "\"");
}

double Microseconds(std::chrono::duration<double, std::micro> time) { return time.count(); }

}  // namespace

Trace::Span::Span(Trace* trace, std::string_view name, std::string_view category) : trace_(trace) {
  if (trace == nullptr) return;
  index_ = trace->events_.size();
  trace->events_.push_back({std::string(name), std::string(category), Clock::now()});
}

Trace::Span::~Span() {
  if (trace_ != nullptr) trace_->events_[index_].end = Clock::now();
}

void Trace::Span::Note(std::string_view name, int64_t value) {
  if (trace_ != nullptr) trace_->events_[index_].notes.emplace_back(name, value);
}

std::string Trace::ToJson() const {
  const auto write_note = [](std::string* out, const auto& note) {
    absl::StrAppend(out, JsonString(note.first), ":", note.second);
  };
  const auto write_event = [&, now = Clock::now()](std::string* out, const Event& event) {
    absl::StrAppendFormat(
        out, R"({"name":%s,"cat":%s,"ph":"X","pid":1,"tid":1,"ts":%.3f,"dur":%.3f,"args":{%s}})",
        JsonString(event.name), JsonString(event.category), Microseconds(event.start - start_),
        Microseconds(std::min(event.end, now) - event.start),
        absl::StrJoin(event.notes, ",", write_note));
  };
  return absl::StrCat("{\"traceEvents\":[\n", absl::StrJoin(events_, ",\n", write_event), "\n]}\n");
}

}  // namespace tenon
