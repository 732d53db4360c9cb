#include "tenon/pass/plugin.h"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>

#include <exception>

namespace tenon {

absl::Status LoadPlugin(const std::string& path, Registry& registry) {
  const auto fail = [&path](std::string_view cause) {
    return absl::InvalidArgumentError(absl::StrCat("cannot load the plugin '", path, "': ", cause));
  };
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
