#include "tenon/pass/activity.h"

#include "lib/core/ir/editor.h"
#include "lib/core/pass/activity_scope.h"
#include "lib/core/pass/shared_table.h"

namespace tenon {
namespace {

static_assert(std::atomic<Caller>::is_always_lock_free);

struct ContextWatcher {
  Activity* activity = nullptr;
};

Activity* WatcherOf(Context& context) {
  const auto* watcher = detail::FindShared<ContextWatcher>(context.registry());
  return watcher != nullptr ? watcher->activity : nullptr;
}

// Null also if it is busy with an outer run.
Activity* IdleActivity(const RunOptions& options, Context& context) {
  Activity* activity = options.activity != nullptr ? options.activity : WatcherOf(context);
  if (activity == nullptr) return nullptr;
  return activity->stage() != 0 || activity->Read().is_verifying ? nullptr : activity;
}

}  // namespace

void Activity::Label::Set(std::string_view text) {
  size_.store(0);
  size_.store(text.copy(text_.data(), text_.size()));
}

Activity::Snapshot Activity::Read() const noexcept {
  Snapshot now = {
      .passes_begun = passes_begun_, .is_verifying = is_verifying_, .subject = subject_.Get()};
  if (const Operator* op = trail_.checked) now.checked = &op->name;
  if (stage() == 0) return now;
  now.pass = pass_.Get();
  now.position = position_;
  now.total = total_;
  now.registered_at = registered_at_;
  now.rule = trail_.rule;
  if (now.rule == nullptr) now.rule = trail_.matching;
  now.last_edit = trail_.last_edit;
  return now;
}

void Activity::Watch(Context& context) {
  context.registry().shared<ContextWatcher>().activity = this;
}

namespace detail {

ActivityScope::ActivityScope(const RunOptions& options, const PassEvent& event)
    : activity_(IdleActivity(options, event.module.context())), module_(event.module) {
  if (activity_ == nullptr) return;
  const uint64_t begun = ++activity_->passes_begun_;
  if (activity_->on_pass) activity_->on_pass(event);
  Enter();
  activity_->pass_.Set(event.step.pass->name);
  activity_->position_ = event.position;
  activity_->total_ = event.total;
  activity_->registered_at_ = event.step.pass->where;
  activity_->stage_ = 2 * begun;
}

ActivityScope::ActivityScope(const RunOptions& options, Module& module)
    : activity_(IdleActivity(options, module.context())), module_(module) {
  if (activity_ == nullptr) return;
  Enter();
  activity_->is_verifying_ = true;
}

void ActivityScope::Enter() {
  activity_->trail_.rule = nullptr;
  activity_->trail_.last_edit = Caller();
  outer_trail_ = std::exchange(Editor::State(module_).trail, &activity_->trail_);
}

void ActivityScope::BeginVerifying() {
  if (activity_ == nullptr) return;
  activity_->is_verifying_ = true;
  ++activity_->stage_;
}

ActivityScope::~ActivityScope() {
  if (activity_ == nullptr) return;
  activity_->stage_ = 0;
  activity_->is_verifying_ = false;
  Editor::State(module_).trail = outer_trail_;
}

ActivitySubject::ActivitySubject(Context& context, std::string_view subject)
    : activity_(WatcherOf(context)) {
  if (activity_ != nullptr) activity_->subject_.Set(subject);
}

ActivitySubject::~ActivitySubject() {
  if (activity_ != nullptr) activity_->subject_.Set("");
}

}  // namespace detail
}  // namespace tenon
