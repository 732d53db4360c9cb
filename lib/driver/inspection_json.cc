#include <nlohmann/json.hpp>

#include "tenon/driver/inspect.h"

namespace tenon {
namespace {

using Json = nlohmann::ordered_json;

Json JsonOf(Dim size) {
  if (size.is_number()) return size.number();
  if (size.is_unknown()) return nullptr;
  return size.symbol().empty() ? ToString(size) : std::string(size.symbol());
}

Json JsonOf(const std::vector<Inspection::Entry>& entries, bool are_weights = false) {
  Json all = Json::array();
  for (const auto& [name, type, bytes] : entries) {
    Json entry = {
        {"name", name}, {"type", ToString(type)}, {"element_type", nullptr}, {"shape", nullptr}};
    if (type.is_tensor()) entry["element_type"] = ToString(type.element_type());
    if (type.has_rank()) {
      entry["shape"] = Json::array();
      for (const Dim size : type.dims()) entry["shape"].push_back(JsonOf(size));
    }
    if (are_weights) entry["bytes"] = bytes;
    all.push_back(std::move(entry));
  }
  return all;
}

}  // namespace

std::string ToJson(const Inspection& inspection) {
  Json opsets = Json::object();
  for (const auto& [domain, version] : inspection.opsets) opsets[domain] = version;
  Json obstacles = Json::array();
  for (const Diagnostic& obstacle : inspection.obstacles) {
    const std::string detail = obstacle.message.empty() ? "" : ": " + obstacle.message;
    obstacles.push_back({{"code", obstacle.code},
                         {"is_error", obstacle.severity == Severity::kError},
                         {"message", obstacle.title + detail},
                         {"location", obstacle.location}});
  }
  const Json all = {{"inputs", JsonOf(inspection.inputs)},
                    {"outputs", JsonOf(inspection.outputs)},
                    {"opsets", opsets},
                    {"operators", inspection.operators},
                    {"parameters", inspection.parameters},
                    {"parameter_bytes", inspection.parameter_bytes},
                    {"multiply_adds", JsonOf(inspection.multiply_adds)},
                    {"num_uncounted", inspection.num_uncounted},
                    {"largest_weights", JsonOf(inspection.largest_weights, /*are_weights=*/true)},
                    {"obstacles", obstacles}};
  return all.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace tenon
