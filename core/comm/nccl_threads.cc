#include "core/comm/nccl_threads.h"

#include <pthread.h>

#include "core/base/boundary.h"

namespace nccl_gate {

// libstdc++'s std::thread::_State. In an anonymous namespace, the compiler would take the class
// below for its only heir.
struct StdThreadState {
  virtual ~StdThreadState() = default;
  virtual void Run() = 0;
};

namespace {

using Work = WorkScope::Work;

// Where NCCL links libstdc++ dynamically, its std::threads do not go through its own
// pthread_create.
constexpr const char* kStartStdThread =
    "_ZNSt6thread15_M_start_threadESt10unique_ptrINS_6_StateESt14default_deleteIS1_EEPFvvE";
using StartStdThread = void(void* thread, StdThreadState** state, void (*)());
std::atomic<StartStdThread*> start_std_thread;

thread_local const Work* current_work;

// The host's unwinder may pass through the frames of these hooks, and could not run destructors of
// the gate's runtime. So they hold plain pointers.
class Heir final : public StdThreadState {
 public:
  explicit Heir(StdThreadState* state) : state_(state) {}
  Heir(void* (*function)(void*), void* argument) : function_(function), argument_(argument) {}
  __attribute__((no_sanitize("vptr"))) ~Heir() override { delete state_; }

  __attribute__((no_sanitize("vptr"))) void Run() override {
    current_work = &work_;
    if (state_ != nullptr) state_->Run();
    if (state_ == nullptr) argument_ = function_(argument_);
    current_work = nullptr;
  }

  static void* RunPthread(void* self) {
    auto* heir = static_cast<Heir*>(self);
    heir->Run();
    void* result = heir->argument_;
    delete heir;
    return result;
  }

 private:
  const Work work_ = {current_work->communicators,
                      current_work->is_nccls_thread ? nullptr : current_work->finish, true};
  StdThreadState* state_ = nullptr;
  void* (*function_)(void*) = nullptr;
  void* argument_ = nullptr;
};

int HookedPthreadCreate(pthread_t* thread, const pthread_attr_t* attributes,
                        void* (*function)(void*), void* argument) {
  if (current_work == nullptr) return pthread_create(thread, attributes, function, argument);
  Heir* heir = new (std::nothrow) Heir(function, argument);
  const int error =
      heir == nullptr ? EAGAIN : pthread_create(thread, attributes, Heir::RunPthread, heir);
  if (error != 0) delete heir;
  return error;
}

void HookedStartStdThread(void* thread, StdThreadState** state, void (*dependency)()) {
  if (current_work != nullptr) {
    if (Heir* heir = new (std::nothrow) Heir(*state)) *state = heir;
  }
  start_std_thread.load()(thread, state, dependency);
}

}  // namespace

absl::Status FollowThreadsOf(const Module& nccl) {
  absl::Status status;
  if (nccl.Imports("pthread_create"))
    status = nccl.RedirectImport("pthread_create", reinterpret_cast<void*>(HookedPthreadCreate));
  if (nccl.Imports(kStartStdThread)) {
    start_std_thread = reinterpret_cast<StartStdThread*>(nccl.Resolve(kStartStdThread));
    status.Update(
        start_std_thread == nullptr
            ? absl::NotFoundError("NCCL's C++ runtime was not found")
            : nccl.RedirectImport(kStartStdThread, reinterpret_cast<void*>(HookedStartStdThread)));
  }
  return status;
}

WorkScope::WorkScope(Communicators communicators, std::function<void()> on_finish)
    : work_{std::make_shared<Communicators>(std::move(communicators)),
            {nullptr, [on_finish = std::move(on_finish)](void*) { AtBoundary(on_finish); }}} {
  current_work = &work_;
}

WorkScope::~WorkScope() { current_work = nullptr; }

std::span<const std::shared_ptr<Communicator>> CommunicatorsOfThisThread() {
  if (current_work == nullptr) return {};
  return *current_work->communicators;
}

bool IsNcclsThread() { return current_work != nullptr && current_work->is_nccls_thread; }

}  // namespace nccl_gate
