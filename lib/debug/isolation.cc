#include "lib/debug/isolation.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "lib/core/support/status_macros.h"
#include "lib/debug/expansion.h"
#include "lib/debug/runtime_model.h"
#include "lib/debug/worker.h"

namespace tenon::debug {
namespace {

// Extra outputs stay in memory to the end of a run. Past this, the model is loaded without them.
constexpr int64_t kMaxBytesForExtraOutputs = int64_t{1} << 30;
// A larger model is not kept in memory only to be loaded again after a crash.
constexpr size_t kMaxBytesKept = size_t{1} << 28;
// In bytes or weights. A worker that had a larger model is not worth its memory.
constexpr double kMaxSizeInIdleWorker = 1 << 24;
constexpr size_t kMaxIdleWorkers = 2;

// An endless loop that stacks its outputs would fill the machine long before its time is up.
int64_t MaxBytesForRun() { return sysconf(_SC_PHYS_PAGES) / 4 * sysconf(_SC_PAGESIZE); }

enum Question : uint8_t { kOpenModel, kRunModel };

void AnswerQuestions(const OpenModel& open, Channel& channel) {
  for (absl::StatusOr<std::unique_ptr<Program>> program;; channel.Flush()) {
    if (channel.ReadNumber() == kOpenModel) {
      program = nullptr;
      program = open({.bytes = channel.ReadText(),
                      .path = channel.ReadText(),
                      .optimize = channel.ReadNumber() != 0,
                      .unwanted_outputs = channel.ReadNumber()});
      channel.WriteStatus(program.status());
    } else {
      const absl::StatusOr<Values> outputs = (*program)->Run(channel.ReadValues());
      channel.WriteStatus(outputs.status());
      if (outputs.ok()) channel.WriteValues(*outputs);
    }
  }
}

// Starting the runtime takes longer than loading a small model, so workers serve again.
class WorkerPool {
 public:
  WorkerPool(OpenModel open, OnnxRuntimeOptions options)
      : open_(std::move(open)), options_(std::move(options)) {}

  double timeout_seconds() const { return options_.timeout_seconds; }
  bool reuses_after_refusal() const { return options_.reuse_after_refusal; }

  absl::StatusOr<std::unique_ptr<Worker>> Take(bool must_be_new) {
    if (const std::scoped_lock lock(mutex_); !must_be_new && !idle_.empty()) {
      std::unique_ptr<Worker> worker = std::move(idle_.back());
      idle_.pop_back();
      return worker;
    }
    return Worker::Start([this](Channel& channel) { AnswerQuestions(open_, channel); });
  }

  void GiveBack(std::unique_ptr<Worker> worker) {
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < kMaxIdleWorkers) idle_.push_back(std::move(worker));
  }

 private:
  OpenModel open_;
  OnnxRuntimeOptions options_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Worker>> idle_;
};

class IsolatedProgram final : public Program {
 public:
  IsolatedProgram(std::shared_ptr<WorkerPool> pool, RuntimeModel model, bool optimize)
      : pool_(std::move(pool)),
        model_(std::move(model)),
        optimize_(optimize),
        // They would keep the optimizer from its work.
        has_extra_outputs_(!optimize && model_.num_extra_outputs > 0),
        is_small_(std::max<double>(model_.file->bytes().size(), model_.weight_elements) <=
                  kMaxSizeInIdleWorker) {}

  ~IsolatedProgram() override { ReleaseWorker(); }

  absl::Status Load() {
    absl::Status status = LoadOnce();
    // Only the model as it is, in a new worker, can be blamed.
    if (absl::IsAborted(status) || (has_extra_outputs_ && !status.ok() && !GaveUp(status))) {
      has_extra_outputs_ = false;
      status = LoadOnce();
    }
    if (!has_extra_outputs_ && !model_.file->has_path() &&
        model_.file->bytes().size() > kMaxBytesKept) {
      model_.file = nullptr;
    }
    return status;
  }

  absl::StatusOr<Values> Run(const Values& inputs) override {
    const std::scoped_lock lock(mutex_);
    absl::StatusOr<Values> outputs = RunOnce(inputs);
    if (absl::IsOutOfRange(outputs.status()) && std::exchange(has_extra_outputs_, false)) {
      outputs = RunOnce(inputs);
    }
    if (!absl::IsOutOfRange(outputs.status())) return outputs;
    return absl::ResourceExhaustedError(outputs.status().message());
  }

 private:
  // A failure may have left the worker's memory in any state.
  void ReleaseWorker() {
    if (worker_ != nullptr && is_small_ && (!has_failed_ || pool_->reuses_after_refusal())) {
      pool_->GiveBack(std::move(worker_));
    }
    worker_ = nullptr;
  }

  // `ask` writes a question, and `read` takes what follows an answer that is no error.
  absl::Status Ask(const Worker::Limits& limits, const std::function<void(Channel&)>& ask,
                   const std::function<void(Channel&)>& read = nullptr) {
    absl::Status answer;
    const absl::Status talk = worker_->Talk(limits, [&](Channel& channel) {
      ask(channel);
      channel.Flush();
      answer = channel.ReadStatus();
      if (answer.ok() && read) read(channel);
    });
    has_failed_ |= !talk.ok() || !answer.ok();
    return talk.ok() ? answer : Lose(talk);
  }

  absl::Status Lose(const absl::Status& why) {
    worker_ = nullptr;
    return loss_ = {why.code(), absl::StrCat("ONNX Runtime ", why.message())};
  }

  absl::Status LoadOnce() {
    auto worker = pool_->Take(/*must_be_new=*/has_failed_);
    if (!worker.ok()) return Lose(worker.status());
    worker_ = *std::move(worker);
    const InputFile& file = *model_.file;
    const double seconds = pool_->timeout_seconds() * model_.Patience();
    const absl::Status status = Ask({seconds}, [&](Channel& channel) {
      channel.WriteNumber(kOpenModel);
      if (has_extra_outputs_) {
        channel.WriteText(absl::StrCat(file.bytes(), model_.extra_outputs));
      } else {
        channel.WriteText(file.has_path() ? std::string_view() : file.bytes());
      }
      channel.WriteText(file.has_path() ? file.name() : std::string());
      channel.WriteNumber(optimize_ ? 1 : 0);
      channel.WriteNumber(has_extra_outputs_ ? model_.num_extra_outputs : 0);
    });
    if (!status.ok()) ReleaseWorker();
    loaded_bytes_ = status.ok() ? worker_->ResidentBytes() : 0;
    return status;
  }

  absl::StatusOr<Values> RunOnce(const Values& inputs) {
    if (worker_ == nullptr) TENON_RETURN_IF_ERROR(model_.file != nullptr ? Load() : loss_);
    Values outputs;
    TENON_RETURN_IF_ERROR(Ask(
        {pool_->timeout_seconds(),
         loaded_bytes_ + (has_extra_outputs_ ? kMaxBytesForExtraOutputs : MaxBytesForRun())},
        [&](Channel& channel) {
          channel.WriteNumber(kRunModel);
          channel.WriteValues(inputs);
        },
        [&](Channel& channel) { outputs = channel.ReadValues(); }));
    return outputs;
  }

  std::shared_ptr<WorkerPool> pool_;
  RuntimeModel model_;
  bool optimize_;
  bool has_extra_outputs_;
  bool is_small_;

  std::mutex mutex_;
  // Null after a crash or a hang, until the next run loads the model again.
  std::unique_ptr<Worker> worker_;
  absl::Status loss_;
  bool has_failed_ = false;
  int64_t loaded_bytes_ = 0;
};

class IsolatedExecutor final : public Executor {
 public:
  IsolatedExecutor(std::shared_ptr<WorkerPool> pool, bool optimize)
      : pool_(std::move(pool)),
        optimizing_(optimize ? nullptr : std::make_unique<IsolatedExecutor>(pool_, true)) {}

  absl::StatusOr<std::unique_ptr<Program>> Load(const Module& module) override {
    TENON_ASSIGN_OR_RETURN(const auto plain, Expanded(module, IsForeign));
    auto program = Open(RuntimeModel::Of(plain != nullptr ? *plain : module));
    if (program.ok() || GaveUp(program.status())) return program;
    // In its own domains, only the runtime knows what it has beyond the standard.
    const auto standard = Expanded(module, IsNonstandard);
    if (!standard.ok() || *standard == nullptr) return program;
    return Open(RuntimeModel::Of(**standard));
  }
  absl::StatusOr<std::unique_ptr<Program>> LoadFile(const std::string& path) override {
    return Open(RuntimeModel::OfFile(path));
  }
  Executor* optimizing() override { return optimizing_.get(); }

 private:
  absl::StatusOr<std::unique_ptr<Program>> Open(absl::StatusOr<RuntimeModel> model) {
    if (!model.ok()) return model.status();
    auto program =
        std::make_unique<IsolatedProgram>(pool_, *std::move(model), optimizing_ == nullptr);
    TENON_RETURN_IF_ERROR(program->Load());
    return program;
  }

  std::shared_ptr<WorkerPool> pool_;
  // Null in the one that optimizes.
  std::unique_ptr<Executor> optimizing_;
};

}  // namespace

std::unique_ptr<Executor> MakeIsolatedExecutor(OpenModel open, const OnnxRuntimeOptions& options) {
  return std::make_unique<IsolatedExecutor>(std::make_shared<WorkerPool>(std::move(open), options),
                                            false);
}

}  // namespace tenon::debug
