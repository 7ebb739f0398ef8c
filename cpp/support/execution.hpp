// Threads, progress reporting and cancellation for one call into the core.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

namespace gm {

class ExecutionContext {
 public:
  // `poll(completed, total)` runs on the constructing thread about every 50 ms, and cancels the call by
  // throwing.
  using PollCallback = std::function<void(long completed, long total)>;

  explicit ExecutionContext(int thread_count = 1, PollCallback poll = nullptr)
      : thread_count_(thread_count), poll_(std::move(poll)) {}

  int thread_count() const { return thread_count_; }
  void add_total_work(long amount) { total_ += amount; }
  void add_completed_work(long amount = 1) { completed_ += amount; }

  // Throws if the call was cancelled or a task failed. Thread-safe.
  void check_cancellation();

  // Runs task(index, worker) for each index below `count`, with worker < thread_count(). The threads are
  // joined before it returns, so a forked process inherits none.
  void parallel_for(int count, const std::function<void(int index, int worker)>& task);

  // Makes `context` the current context of this thread for the lifetime of the scope.
  class Scope {
   public:
    explicit Scope(ExecutionContext& context);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    ExecutionContext* previous_;
  };

 private:
  using Clock = std::chrono::steady_clock;

  int thread_count_;
  PollCallback poll_;
  std::thread::id owner_ = std::this_thread::get_id();
  Clock::time_point last_poll_ = Clock::now();
  std::atomic<bool> cancelled_ = false;
  std::atomic<long> completed_ = 0, total_ = 0;
};

// Checks the current context of this thread, if there is one. For loops whose duration grows with the model.
void check_cancellation();

// Runs a task that cannot be cancelled on a detached thread, and waits for it. After a cancellation the task
// continues in the background, so it must own all of its data.
void run_detached(std::function<void()> task);

}  // namespace gm
