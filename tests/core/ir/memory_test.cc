// What modules take of the address space, and how long they hold a tensor.

#include <absl/cleanup/cleanup.h>
#include <catch2/catch_test_macros.hpp>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include "lib/core/ir/editor.h"
#include "lib/core/ir/whole_savepoint.h"
#include "tenon/text/text.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon {
namespace {

using toy::Toy;

TEST_CASE("Under a cap on the address space, a module takes what it uses") {
  constexpr size_t kGiB = size_t{1} << 30;
  // A sanitizer has mapped terabytes already.
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  rlimit before = {};
  REQUIRE(getrlimit(RLIMIT_AS, &before) == 0);
  const rlimit cap = {pages * sysconf(_SC_PAGESIZE) + 8 * kGiB, before.rlim_max};
  REQUIRE(setrlimit(RLIMIT_AS, &cap) == 0);
  const absl::Cleanup restore = [&] { setrlimit(RLIMIT_AS, &before); };

  Context context;
  std::vector<std::unique_ptr<Module>> modules(1000);
  for (auto& module : modules) {
    module = std::make_unique<Module>(context);
    const Savepoint journaled(*module);
    module->main().AddOutput("y", module->main().AddInput("x", {}));
  }
  void* of_host = mmap(nullptr, 7 * kGiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(of_host != MAP_FAILED);

  detail::Arena& arena = detail::Editor::State(*modules[500]).arena;
  const auto grow = [&](size_t bytes) { static_cast<char*>(arena.Allocate(bytes))[bytes - 1] = 1; };
  CHECK_NOTHROW(grow(kGiB / 8 * 5));
  CHECK_THROWS_AS(grow(kGiB), std::bad_alloc);
  munmap(of_host, 7 * kGiB);
  CHECK_NOTHROW(grow(2 * kGiB));
  CHECK_THROWS_AS(grow(2 * kGiB), std::bad_alloc);
}

// A tensor, and a way to tell whether anything still holds it.
struct Tracked {
  Tensor Make() {
    static constexpr std::byte kByte{7};
    const auto made = std::make_shared<TensorOwner>();
    owner = made;
    return Tensor::View(ElementType::kUInt8, {}, {&kByte, 1}, made);
  }
  std::weak_ptr<TensorOwner> owner;
};

TEST_CASE_METHOD(Toy, "A tensor goes as soon as no rollback can bring it back") {
  Module& module = Read("graph () {  return }");
  Builder builder = Builder::AtEnd(module.main());
  Tracked original;
  Node& old = builder.Create("mix", {}, {{"value", original.Make()}});
  const std::string before = Print(module);

  std::optional<Savepoint> of_host;
  SECTION("alone") {}
  SECTION("inside a savepoint that may keep some edits") { of_host.emplace(module); }
  detail::WholeSavepoint start(module);
  Tracked erased;
  Tracked replaced;
  builder.Create("mix", {}, {{"value", erased.Make()}}).Erase();
  old.SetAttribute("value", 0);
  old.SetAttribute("value", replaced.Make());
  old.Erase();
  start.FreeInterimTensors();
  CHECK(erased.owner.expired() == !of_host);
  CHECK(replaced.owner.expired() == !of_host);
  CHECK_FALSE(original.owner.expired());
  start.Rollback();
  CHECK(Print(module) == before);
}

}  // namespace
}  // namespace tenon
