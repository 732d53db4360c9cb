#include "lib/debug/isolation.h"

#include <absl/strings/match.h>
#include <catch2/catch_test_macros.hpp>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "lib/debug/worker.h"
#include "tests/debug/fixture.h"

namespace tenon::debug {
namespace {

// Gives back its inputs and its process, unless one of their names is an order.
struct Obedient : Program {
  absl::StatusOr<Values> Run(const Values& inputs) override {
    if (inputs.contains("crash")) std::raise(SIGSEGV);
    if (inputs.contains("get killed")) std::raise(SIGKILL);
    if (inputs.contains("exit")) _exit(0);
    while (inputs.contains("hang")) pause();
    if (inputs.contains("refuse")) return absl::InvalidArgumentError("no");
    Values outputs = inputs;
    outputs["process"] = Tensor::Scalar<int64_t>(getpid());
    return outputs;
  }
};

struct Isolated : Fixture {
  static std::unique_ptr<Executor> MakeExecutor(double timeout = 60, bool reuse = false) {
    return MakeIsolatedExecutor(
        [](const ModelRequest& model) {
          if (model.bytes.find("Acosh") != std::string::npos) std::abort();
          return std::make_unique<Obedient>();
        },
        {.timeout_seconds = timeout, .reuse_after_refusal = reuse});
  }
  static absl::Status Order(Program& program, const std::string& order) {
    return program.Run({{order, Attribute::None()}}).status();
  }
  static pid_t ProcessOf(Program& program) {
    return static_cast<pid_t>(program.Run({}).value().at("process").AsTensor().IntAt(0));
  }
  static bool IsGone(pid_t child) { return waitpid(child, nullptr, WNOHANG) < 0; }

  std::unique_ptr<Module> module =
      Read(R"(graph opsets {"" = 17} (%x: f32[2]) { %y = Neg(%x) return %y })");
};

TEST_CASE_METHOD(Isolated, "values cross to a worker and back") {
  const auto program = MakeExecutor()->Load(*module).value();
  Values values = {{"none", Attribute::None()},
                   {"words", Tensor::Strings({1, 2}, {"", std::string("a\0b", 3)})},
                   {"list", Attribute::List({Tensor::Scalar(1.5), Tensor::Vector<int64_t>({})})},
                   {"packed", Tensor::FromInts(ElementType::kInt2, {3}, Shape{-2, 1, -1})},
                   {"large", Tensor::Vector(std::vector<float>(1 << 20, 7))}};
  Values answer = program->Run(values).value();
  CHECK(answer.erase("process") == 1);
  CHECK(answer == values);
  CHECK(Order(*program, "refuse") == absl::InvalidArgumentError("no"));
}

TEST_CASE_METHOD(Isolated, "a worker's crash is an error, and the program goes on") {
  const auto executor = MakeExecutor();
  const auto program = executor->Load(*module).value();
  const pid_t first = ProcessOf(*program);
  CHECK(first != getpid());
  CHECK(Order(*program, "crash") ==
        absl::AbortedError("ONNX Runtime crashed (Segmentation fault)"));
  CHECK(IsGone(first));
  CHECK(Order(*program, "exit") == absl::AbortedError("ONNX Runtime crashed"));
  CHECK(GaveUp(Order(*program, "get killed")));
  CHECK(program->Run({}).ok());
  const auto fatal = Read(R"(graph opsets {"" = 17} (%x: f32[2]) { %y = Acosh(%x) return %y })");
  CHECK(absl::IsAborted(executor->Load(*fatal).status()));
}

TEST_CASE_METHOD(Isolated, "a worker that hangs is stopped") {
  const auto program = MakeExecutor(1)->Load(*module).value();
  const pid_t process = ProcessOf(*program);
  CHECK(Order(*program, "hang") ==
        absl::DeadlineExceededError("ONNX Runtime seems to hang, and was stopped after 1 s"));
  CHECK(IsGone(process));
}

TEST_CASE("a worker that takes too much memory is stopped") {
  constexpr int64_t kBytes = 1 << 25;
  const auto worker = Worker::Start([](Channel& channel) {
                        const std::string hoard(channel.ReadNumber(), 'x');
                        channel.ReadNumber();
                        channel.WriteText(hoard);
                      }).value();
  const absl::Status status =
      worker->Talk({60, worker->ResidentBytes() + kBytes / 2}, [](Channel& channel) {
        channel.WriteNumber(kBytes);
        channel.Flush();
        channel.ReadNumber();
      });
  CHECK(absl::IsOutOfRange(status));
  CHECK(absl::StartsWith(status.message(), "takes ever more memory"));
}

TEST_CASE_METHOD(Isolated, "a worker serves again unless it failed, and ends with its executor") {
  auto executor = MakeExecutor();
  const pid_t first = ProcessOf(*executor->Load(*module).value());
  auto program = executor->optimizing()->Load(*module).value();
  CHECK(ProcessOf(*program) == first);
  CHECK_FALSE(Order(*program, "refuse").ok());
  program = nullptr;
  CHECK(IsGone(first));

  const pid_t second = ProcessOf(*executor->Load(*module).value());
  CHECK_FALSE(IsGone(second));
  executor = nullptr;
  CHECK(IsGone(second));
}

TEST_CASE_METHOD(Isolated, "a worker that refused may serve again if that is asked for") {
  const auto executor = MakeExecutor(60, /*reuse=*/true);
  auto program = executor->Load(*module).value();
  const pid_t first = ProcessOf(*program);
  CHECK_FALSE(Order(*program, "refuse").ok());
  program = nullptr;
  program = executor->Load(*module).value();
  CHECK(ProcessOf(*program) == first);
  CHECK(absl::IsAborted(Order(*program, "crash")));
  CHECK(ProcessOf(*program) != first);
}

TEST_CASE_METHOD(Isolated, "a worker outlives the thread that started it, and holds no file") {
  int pipe_ends[2];
  REQUIRE(pipe(pipe_ends) == 0);
  std::unique_ptr<Program> program;
  std::thread([&] { program = MakeExecutor()->Load(*module).value(); }).join();
  CHECK(program->Run({}).ok());
  close(pipe_ends[1]);
  char byte = 0;
  CHECK(read(pipe_ends[0], &byte, 1) == 0);
  close(pipe_ends[0]);
}

}  // namespace
}  // namespace tenon::debug
