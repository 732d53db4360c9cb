#pragma once

// Reading and writing models. A failure is reported, and stops the command.

#include <optional>
#include <string>

#include "tenon/driver/model.h"
#include "tools/command.h"

namespace tenon::cli {

// How to read a model. Every subcommand that reads one has these.
struct ReadFlags {
  std::optional<int64_t> opset;
  // Warns of what a runtime lets pass, where the model would be invalid for it.
  bool tolerates_misfits = false;

  void Declare(Flags& flags);
};

// How to write one.
struct WriteFlags {
  std::string external_data = "auto";

  void Declare(Flags& flags);
};

// Does not verify the model, unless it is converted to another opset. The session keeps it.
Model& ReadModel(Session& session, const std::string& path, const ReadFlags& flags = {});

// OutputFormat, but text for a terminal.
FileFormat FormatToWrite(const Session& session, const Model& model, const std::string& path);

void WriteModel(const Session& session, Model& model, const std::string& path, FileFormat format,
                const WriteFlags& flags, int threads);

}  // namespace tenon::cli
