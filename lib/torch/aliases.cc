#include "lib/torch/aliases.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <utility>

namespace tenon::torch {
namespace {

// PyTorch renames most of these in a script and in the outermost module of a trace, but not in
// submodules.
constexpr std::pair<std::string_view, std::string_view> kOperatorAliases[] = {
    {"absolute", "abs"},
    {"adjoint", "mH"},
    {"arccos", "acos"},
    {"arccosh", "acosh"},
    {"arcsin", "asin"},
    {"arcsinh", "asinh"},
    {"arctan", "atan"},
    {"arctan2", "atan2"},
    {"arctanh", "atanh"},
    {"argwhere", "nonzero"},
    {"clip", "clamp"},
    {"concat", "cat"},
    {"concatenate", "cat"},
    {"det", "linalg_det"},
    {"divide", "div"},
    {"fix", "trunc"},
    {"ger", "outer"},
    {"greater", "gt"},
    {"greater_equal", "ge"},
    {"inverse", "linalg_inv"},
    {"less", "lt"},
    {"less_equal", "le"},
    {"linalg_diagonal", "diagonal"},
    {"linalg_matmul", "matmul"},
    {"matrix_exp", "linalg_matrix_exp"},
    {"matrix_power", "linalg_matrix_power"},
    {"moveaxis", "movedim"},
    {"multiply", "mul"},
    {"negative", "neg"},
    {"not_equal", "ne"},
    {"orgqr", "linalg_householder_product"},
    {"positive", "alias"},
    {"row_stack", "vstack"},
    {"slogdet", "linalg_slogdet"},
    {"special_digamma", "digamma"},
    {"special_erf", "erf"},
    {"special_erfc", "erfc"},
    {"special_erfinv", "erfinv"},
    {"special_exp2", "exp2"},
    {"special_expit", "sigmoid"},
    {"special_expm1", "expm1"},
    {"special_gammainc", "igamma"},
    {"special_gammaincc", "igammac"},
    {"special_gammaln", "lgamma"},
    {"special_i0", "i0"},
    {"special_log1p", "log1p"},
    {"special_log_softmax", "log_softmax"},
    {"special_logit", "logit"},
    {"special_logsumexp", "logsumexp"},
    {"special_multigammaln", "mvlgamma"},
    {"special_polygamma", "polygamma"},
    {"special_psi", "digamma"},
    {"special_round", "round"},
    {"special_sinc", "sinc"},
    {"special_softmax", "softmax"},
    {"special_xlogy", "xlogy"},
    {"subtract", "sub"},
    {"swapaxes", "transpose"},
    {"swapdims", "transpose"},
    {"true_divide", "div"},
};

}  // namespace

std::string CanonicalName(std::string_view qualified) {
  std::string_view name = qualified;
  if (!absl::ConsumePrefix(&name, "aten::")) return std::string(qualified);
  const bool is_in_place = absl::ConsumeSuffix(&name, "_");
  for (const auto& [alias, canonical] : kOperatorAliases) {
    if (alias == name) return absl::StrCat("aten::", canonical, is_in_place ? "_" : "");
  }
  return std::string(qualified);
}

}  // namespace tenon::torch
