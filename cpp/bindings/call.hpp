// Calls into the core: they release the GIL, and can be interrupted by signals.
#pragma once

#include <pybind11/pybind11.h>

#include "support/execution.hpp"

namespace gm {

// Releases the GIL for the lifetime of the object.
class GilRelease {
 public:
  GilRelease() : thread_(PyEval_SaveThread()) {}
  GilRelease(const GilRelease&) = delete;
  ~GilRelease() { PyEval_RestoreThread(thread_); }

 private:
  PyThreadState* thread_;
};

// Returns a poll callback for calls that this thread makes under `GilRelease`. It propagates exceptions from
// signal handlers and from the thread's cancellation callback, and calls `progress(completed, total)`, which
// may be None and must outlive the result.
ExecutionContext::PollCallback create_python_poll(pybind11::handle progress);

// Sets a function that every call from this thread runs at its start and at each poll. Only the main thread
// receives signals, so other threads are cancelled by raising from this function.
void set_cancellation_callback(const pybind11::function& callback);

// Returns work(control), which runs without the GIL.
template <class Work>
auto call_core(int thread_count, pybind11::handle progress, const Work& work) {
  ExecutionContext context(thread_count, create_python_poll(progress));
  const ExecutionContext::Scope scope(context);
  const GilRelease gil_release;
  return work(context);
}

}  // namespace gm
