// SIDE ROW SHAPE NODES RUNS: prints the best run's seconds, or for the row `bytes` the memory that
// building took, and then the nodes before, the nodes after and the additions after.

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <limits>

#include "bench/mlir/side.h"
#include "lib/core/support/stopwatch.h"

namespace tenon::bench {
namespace {

template <class Work>
double Time(const Work& work) {
  double seconds = 0;
  {
    const Stopwatch stopwatch(seconds);
    work();
  }
  return seconds;
}

double ResidentBytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

// Leaves the result in `side`.
double Measure(std::string_view row, std::span<const Step> program, std::unique_ptr<Side>& side) {
  side = nullptr;
  side = MakeSide();
  const double resident = ResidentBytes();
  const double building = Time([&] { side->Build(program); });
  if (row == "build") return building;
  if (row == "bytes") return ResidentBytes() - resident;
  if (row == "walk") return Time([&] { side->CountAdditions(); });
  if (row == "replace") return Time([&] { side->ReplaceAllUses(); });
  if (row == "verify") return Time([&] { side->Verify(); });
  if (row != "print" && row != "parse") return side->RunPass(row);
  std::string text;
  const double printing = Time([&] { text = side->Print(); });
  if (row == "print") return printing;
  side = nullptr;
  side = MakeSide();
  return Time([&] { side->Parse(text); });
}

void Run(std::string_view row, std::string_view shape, uint32_t nodes, int runs) {
  const std::vector<Step> program = MakeProgram(shape, row, nodes);
  const auto before = std::ranges::count_if(program, [](Step s) { return s.kind <= Step::kEndIf; });
  std::unique_ptr<Side> side;
  double best = std::numeric_limits<double>::infinity();
  // Later runs would find memory that the first one freed.
  for (int run = row == "bytes" ? 1 : std::max(runs, 1); run > 0; --run) {
    best = std::min(best, Measure(row, program, side));
  }
  side->Verify();
  std::cout << best << ' ' << before << ' ' << side->CountNodes() << ' ' << side->CountAdditions()
            << '\n';
}

}  // namespace
}  // namespace tenon::bench

int main(int argc, char** argv) try {
  if (argc != 5) throw std::invalid_argument("expected ROW SHAPE NODES RUNS");
  tenon::bench::Run(argv[1], argv[2], std::stoul(argv[3]), std::stoi(argv[4]));
} catch (const std::exception& error) {
  std::cerr << argv[0] << ": " << error.what() << '\n';
  return 1;
}
