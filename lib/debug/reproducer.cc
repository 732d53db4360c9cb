#include "tenon/debug/reproducer.h"

#include <absl/strings/str_cat.h>

#include "tenon/ir/clone.h"
#include "tenon/onnx/declarations.h"
#include "tenon/text/text.h"

namespace tenon::debug {
namespace {

constexpr std::string_view kKey = "tenon.reproducer";
constexpr std::pair<VerifyMode, std::string_view> kVerifyModes[] = {
    {VerifyMode::kChanged, "changed"}, {VerifyMode::kFull, "full"}, {VerifyMode::kEnd, "end"}};

Attribute ToRecord(const Reproducer& reproducer) {
  std::vector<NamedAttribute> fields = {{"passes", reproducer.passes}};
  for (const auto& [mode, name] : kVerifyModes) {
    if (mode == reproducer.verify) fields.push_back({"verify", name});
  }
  const auto add = [&](std::string_view name, const auto& optional) {
    if (optional) fields.push_back({name, *optional});
  };
  if (!reproducer.skip.empty()) fields.push_back({"skip", reproducer.skip});
  if (!reproducer.plugins.empty()) fields.push_back({"plugins", reproducer.plugins});
  if (!reproducer.declarations.empty()) fields.push_back({"declarations", reproducer.declarations});
  if (reproducer.exact) fields.push_back({"exact", true});
  if (reproducer.must_be_writable) fields.push_back({"must_be_writable", true});
  add("pass_timeout", reproducer.pass_timeout);
  add("fold_bytes", reproducer.fold_budget.bytes);
  fields.push_back({"fold_work", reproducer.fold_budget.work});
  add("rtol", reproducer.tolerance.relative);
  add("atol", reproducer.tolerance.absolute);
  if (reproducer.check_inputs) {
    std::vector<NamedAttribute> inputs;
    for (const auto& [name, value] : *reproducer.check_inputs) inputs.push_back({name, value});
    fields.push_back({"check_inputs", Attribute::Record(inputs)});
  }
  return Attribute::Record(fields);
}

// Throws IrError on a field of the wrong kind. Fields of a later version are ignored.
Reproducer FromRecord(const Attribute& record) {
  Reproducer reproducer;
  for (const auto& [name, value] : record.AsRecord()) {
    if (name == "passes") reproducer.passes = value.AsString();
    if (name == "skip") reproducer.skip = value.AsStrings();
    if (name == "plugins") reproducer.plugins = value.AsStrings();
    if (name == "declarations") reproducer.declarations = value.AsStrings();
    if (name == "exact") reproducer.exact = value.AsBool();
    if (name == "must_be_writable") reproducer.must_be_writable = value.AsBool();
    if (name == "pass_timeout") reproducer.pass_timeout = value.AsFloat();
    if (name == "fold_bytes") reproducer.fold_budget.bytes = value.AsInt();
    if (name == "fold_work") reproducer.fold_budget.work = value.AsInt();
    if (name == "rtol") reproducer.tolerance.relative = value.AsFloat();
    if (name == "atol") reproducer.tolerance.absolute = value.AsFloat();
    for (const auto& [mode, spelling] : kVerifyModes) {
      if (name == "verify" && value.AsString() == spelling) reproducer.verify = mode;
    }
    if (name == "check_inputs") {
      Values& inputs = reproducer.check_inputs.emplace();
      for (const auto& [input, given] : value.AsRecord()) inputs.emplace(input, given);
    }
  }
  if (reproducer.passes.empty()) throw IrError("it names no passes");
  if (reproducer.fold_budget.work < 0 || reproducer.fold_budget.bytes.value_or(0) < 0) {
    throw IrError("its fold budget is negative");
  }
  return reproducer;
}

}  // namespace

std::string PrintReproducer(const Module& module, const Reproducer& reproducer) {
  Reproducer complete = reproducer;
  complete.declarations = onnx::DeclarationFiles(module.context());
  const std::unique_ptr<Module> copy = Clone(module);
  copy->Annotate(kKey, ToRecord(complete));
  return Print(*copy);
}

absl::StatusOr<std::optional<Reproducer>> TakeReproducer(Module& module) {
  const Attribute* record = module.annotations().Find(kKey);
  if (record == nullptr) return std::nullopt;
  try {
    Reproducer reproducer = FromRecord(*record);
    module.Annotate(kKey, {});
    return reproducer;
  } catch (const IrError& error) {
    return absl::InvalidArgumentError(absl::StrCat("the reproducer is malformed: ", error.what()));
  }
}

}  // namespace tenon::debug
