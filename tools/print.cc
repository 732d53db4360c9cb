#include "tenon/debug/report.h"
#include "tenon/text/text.h"
#include "tools/command.h"
#include "tools/model_files.h"

namespace tenon::cli {
namespace {

class PrintCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.AddFile(FileRole::kInputModel, "IN", input_, "The model");
    flags.AddFile(FileRole::kOutputModel, "-o,--output OUT", output_,
                  "Write to a file instead of standard output");
    flags.Add("--format tir|dot", format_,
              "Text, or Graphviz; by default dot for a .dot or .gv file", {"tir", "dot"});
    flags.Add("--elide", elide_, "Leave out the data of large tensors; the default on a terminal");
    flags.Add("--full", full_, "Print all data, also on a terminal");
    flags.Add("--brief", brief_, "Leave out large tensors, locations and annotations");
    read_.Declare(flags);
  }

  Exit Run(Session& session) override {
    const Model& model = ReadModel(session, input_, read_);
    const bool is_drawn =
        format_ == "dot" ||
        (format_.empty() && (output_.ends_with(".dot") || output_.ends_with(".gv")));
    const bool is_same_model = model.format == FileFormat::kTir && !is_drawn && !elide_ && !brief_;
    if (session.files()->replaces_input_model() && !is_same_model) {
      session.Fail(Exit::kBadInput,
                   output_ + ": cannot write: the output would overwrite the input",
                   "only the whole text of a .tir file may replace it");
    }
    if (is_drawn) {
      session.Write(output_, debug::ToGraphviz(*model.module));
      return Exit::kDone;
    }
    const bool is_for_people = output_ == "-" && session.out_is_terminal() && !full_;
    const PrintOptions options = {.elide_tensors = elide_ || brief_ || is_for_people,
                                  .locations = !brief_,
                                  .annotations = !brief_};
    session.Write(output_, Print(*model.module, options));
    return Exit::kDone;
  }

 private:
  std::string input_;
  std::string output_ = "-";
  std::string format_;
  bool elide_ = false;
  bool full_ = false;
  bool brief_ = false;
  ReadFlags read_;
};

}  // namespace

std::unique_ptr<Command> MakePrint() { return std::make_unique<PrintCommand>(); }

}  // namespace tenon::cli
