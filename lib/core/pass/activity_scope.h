#pragma once

// The side of an Activity that the library writes.

#include "tenon/pass/activity.h"
#include "tenon/pass/pass_manager.h"

namespace tenon::detail {

// While it lives, the run's activity follows the module. Inside another such scope it does nothing.
class ActivityScope {
 public:
  // For a pass.
  ActivityScope(const RunOptions& options, const PassEvent& event);
  // For verifying a whole module, outside any pass.
  ActivityScope(const RunOptions& options, Module& module);
  ActivityScope(const ActivityScope&) = delete;
  ActivityScope& operator=(const ActivityScope&) = delete;
  ~ActivityScope();

  // The pass has returned.
  void BeginVerifying();

 private:
  void Enter();

  Activity* activity_;
  Module& module_;
  Trail* outer_trail_ = nullptr;
};

// While it lives, says what the runs of a context are for.
class ActivitySubject {
 public:
  ActivitySubject(Context& context, std::string_view subject);
  ActivitySubject(const ActivitySubject&) = delete;
  ActivitySubject& operator=(const ActivitySubject&) = delete;
  ~ActivitySubject();

 private:
  Activity* activity_;
};

}  // namespace tenon::detail
