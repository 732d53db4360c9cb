#include "tenon/pass/plugin.h"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>

#include <exception>

#include "lib/core/support/strings.h"
#include "tenon/support/file.h"

namespace tenon {
namespace {

constexpr std::string_view kVersion = TENON_VERSION;

std::string_view WithoutPatch(std::string_view version) {
  return version.substr(0, version.rfind('.'));
}

// The version in the file's mark; empty if it has none. Loading it to ask would be too late: that
// runs its initializers, or fails on a library or a symbol that only its own version has.
std::string BuiltFor(const std::string& path) {
  const auto file = InputFile::Open(path);
  if (!file.ok()) return "";
  std::string_view prefix = kTenonPluginMark;
  prefix = prefix.substr(0, prefix.rfind(' ') + 1);
  const std::string_view bytes = (*file)->bytes();
  const size_t start = bytes.find(prefix);
  if (start == std::string_view::npos) return "";
  constexpr size_t kLongestVersion = 32;
  const std::string_view rest = bytes.substr(start + prefix.size(), kLongestVersion);
  return std::string(rest.substr(0, rest.find('\0')));
}

}  // namespace

absl::Status LoadPlugin(const std::string& path, Registry& registry) {
  const auto fail = [&path](std::string_view cause) {
    return absl::InvalidArgumentError(absl::StrCat("cannot load the plugin '", path, "': ", cause));
  };
  if (path.ends_with(".py")) return fail("one in Python needs the package's `python -m tenon`");
  if (const std::string version = BuiltFor(path);
      !version.empty() && WithoutPatch(version) != WithoutPatch(kVersion)) {
    return fail(absl::StrCat("it was built for Tenon ", Printable(version), ", and this is Tenon ",
                             TENON_VERSION, "; build it again"));
  }
  // Without a slash, the loader would search the system's folders instead of this one.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return fail(dlerror());
  auto* const entry =
      reinterpret_cast<decltype(&TenonRegisterPluginV1)>(dlsym(library, "TenonRegisterPluginV1"));
  if (entry == nullptr) {
    return fail("it does not define TenonRegisterPluginV1, so it is no plugin for this version");
  }
  try {
    entry(registry);
  } catch (const std::exception& error) {
    return fail(error.what());
  }
  return absl::OkStatus();
}

}  // namespace tenon
