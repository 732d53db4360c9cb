#pragma once

// Reading and writing models in every format. A failure is reported, and stops the command.

#include <optional>
#include <string>

#include "tenon/pass/pass_manager.h"
#include "tenon/support/file.h"
#include "tools/command.h"

namespace tenon::cli {

struct Model;

// How to read a model. Every subcommand that reads one has these.
struct ReadFlags {
  std::optional<int64_t> opset;
  // Warns of what a runtime lets pass, where the model would be invalid for it.
  bool tolerates_misfits = false;

  void Declare(Flags& flags);
  // The pass that `--opset` asks for; none for TorchScript.
  Pipeline Conversion(Session& session, const Model& model) const;
};

// How to write one.
struct WriteFlags {
  std::string external_data = "auto";

  void Declare(Flags& flags);
};

struct Model {
  Module* module = nullptr;
  FileFormat format = FileFormat::kUnknown;
  std::shared_ptr<const InputFile> file;
};

// Reads a model and infers its types. Does not verify it, unless it is converted to another opset.
Model ReadModel(Session& session, const std::string& path, const ReadFlags& flags);

// If the model is `.tir`, makes the errors of verifying it point to lines of the text.
void LocateInText(Session& session, const Model& model, RunResult& invalid);

// Reports all that is wrong with a model as it was read. Returns whether it is valid.
bool VerifyModel(Session& session, const Model& model);

// The format that the extension of `path` asks for, or else the nearest to the input's.
FileFormat OutputFormat(const Session& session, const std::string& path, FileFormat input);

void WriteModel(Session& session, Module& module, const std::string& path, FileFormat format,
                const WriteFlags& flags = {});

}  // namespace tenon::cli
