#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tools/session.h"

namespace tenon::cli {

// One argument of a subcommand. Only driver.cc knows the library that parses them.
struct Flag {
  // "-o,--output FILE", "--stats", or "IN" for a positional argument, which is required.
  std::string usage;
  // A bool is a switch, and a vector may be given many times.
  std::variant<bool*, std::string*, std::vector<std::string>*, std::optional<int64_t>*,
               std::optional<double>*>
      target;
  std::string help;
  // The values allowed, if not all are.
  std::vector<std::string> choices;
  // Set it if the values are paths: the run is then refused if it would overwrite one of its files.
  std::optional<FileRole> role;
};

class Flags {
 public:
  // Starts a heading of the help.
  void Group(std::string heading) { groups_.emplace_back(std::move(heading), std::vector<Flag>()); }
  template <class Target>
  void Add(std::string usage, Target& target, std::string help,
           std::vector<std::string> choices = {}) {
    groups_.back().second.push_back(
        {std::move(usage), &target, std::move(help), std::move(choices)});
  }
  template <class Target>
  void AddFile(FileRole role, std::string usage, Target& target, std::string help) {
    groups_.back().second.push_back({std::move(usage), &target, std::move(help), {}, role});
  }
  const auto& groups() const { return groups_; }

 private:
  std::vector<std::pair<std::string, std::vector<Flag>>> groups_ = {{"OPTIONS", {}}};
};

// A subcommand. Its flags write to its members, and then it runs.
class Command {
 public:
  virtual ~Command() = default;
  virtual void Declare(Flags& flags) = 0;
  virtual Exit Run(Session& session) = 0;
};

std::unique_ptr<Command> MakeOpt();
std::unique_ptr<Command> MakeVerify();
std::unique_ptr<Command> MakeInspect();
std::unique_ptr<Command> MakePrint();
std::unique_ptr<Command> MakePasses();
std::unique_ptr<Command> MakeDiff();
std::unique_ptr<Command> MakeReduce();
std::unique_ptr<Command> MakeTest();

}  // namespace tenon::cli
