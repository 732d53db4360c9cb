// libFuzzer's entry points: fuzzer --target=NAME [libFuzzer's arguments]

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "tests/fuzz/targets.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace {

const tenon::fuzz::Target* target = nullptr;

std::string_view View(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

size_t Mutate(std::string_view input, std::string_view donor, std::span<uint8_t> out,
              unsigned seed) {
  tenon::fuzz::Random random(seed);
  // The reader itself needs files that are not well-formed.
  const bool changes_bytes = target->mutate == nullptr || random() % 4 == 0;
  const std::string result =
      changes_bytes ? std::string(input) : target->mutate(input, donor, random);
  const size_t size = result.copy(reinterpret_cast<char*>(out.data()), out.size());
  return changes_bytes ? LLVMFuzzerMutate(out.data(), size, out.size()) : size;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  constexpr std::string_view kFlag = "--target=";
  for (const std::string_view argument : std::span(*argv, *argc)) {
    if (argument.starts_with(kFlag)) {
      target = &tenon::fuzz::FindTarget(argument.substr(kFlag.size()));
    }
  }
  if (target != nullptr) return 0;
  std::fputs("usage: fuzzer --target=NAME [libFuzzer's arguments]\n", stderr);
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target->run(View(data, size));
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  return Mutate(View(data, size), View(data, size), {data, max_size}, seed);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* donor,
                                            size_t donor_size, uint8_t* out, size_t max_size,
                                            unsigned seed) {
  return Mutate(View(data, size), View(donor, donor_size), {out, max_size}, seed);
}
