#include "support/execution.hpp"

#include <algorithm>
#include <future>
#include <system_error>
#include <utility>
#include <vector>

namespace gm {
namespace {

struct Cancelled {};  // unwinds the other workers after one of them has stored the original exception
constexpr std::chrono::milliseconds kPollInterval(50);
thread_local ExecutionContext* current_context = nullptr;

}  // namespace

ExecutionContext::Scope::Scope(ExecutionContext& context)
    : previous_(std::exchange(current_context, &context)) {}
ExecutionContext::Scope::~Scope() { current_context = previous_; }

void ExecutionContext::check_cancellation() {
  if (cancelled_.load(std::memory_order_relaxed)) throw Cancelled{};
  if (!poll_ || std::this_thread::get_id() != owner_ || Clock::now() - last_poll_ < kPollInterval) return;
  poll_(completed_, total_);
  last_poll_ = Clock::now();
}

void ExecutionContext::parallel_for(int count, const std::function<void(int, int)>& task) {
  std::atomic<int> next = 0;
  std::exception_ptr failure;
  const auto run_guarded = [&](const auto& body) {
    try {
      body();
    } catch (const Cancelled&) {
    } catch (...) {
      if (!cancelled_.exchange(true)) failure = std::current_exception();
    }
  };
  const auto run_worker = [&](int worker) {
    const Scope scope(*this);
    run_guarded([&] {
      for (int index; (index = next++) < count; task(index, worker)) check_cancellation();
    });
  };
  std::vector<std::future<void>> workers;
  workers.reserve(thread_count_);
  run_guarded([&] {
    try {
      for (int worker = 1; worker < std::min(thread_count_, count); ++worker)
        workers.push_back(std::async(std::launch::async, run_worker, worker));
    } catch (const std::system_error&) {  // the thread limit was reached; the running workers take the
                                          // remaining tasks
    }
  });
  run_worker(0);
  for (auto& worker : workers)
    while (worker.wait_for(kPollInterval) != std::future_status::ready)
      run_guarded([&] { check_cancellation(); });
  if (failure) std::rethrow_exception(failure);
  check_cancellation();
}

void check_cancellation() {
  if (current_context) current_context->check_cancellation();
}

void run_detached(std::function<void()> task) {
  std::packaged_task<void()> packaged(std::move(task));
  std::future<void> future = packaged.get_future();
  std::thread(std::move(packaged)).detach();
  while (future.wait_for(kPollInterval) != std::future_status::ready) check_cancellation();
  future.get();
}

}  // namespace gm
