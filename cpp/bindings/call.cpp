#include "bindings/call.hpp"

namespace gm {
namespace {

namespace py = pybind11;

constexpr const char* kCallbackKey = "growthmix.cancellation_callback";

py::dict get_thread_dict() { return py::reinterpret_borrow<py::dict>(PyThreadState_GetDict()); }

void raise_if_interrupted() {
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  if (const py::dict variables = get_thread_dict(); variables.contains(kCallbackKey))
    variables[kCallbackKey]();
}

struct GilAcquire {
  explicit GilAcquire(PyThreadState* thread) { PyEval_RestoreThread(thread); }
  ~GilAcquire() { PyEval_SaveThread(); }
};

}  // namespace

ExecutionContext::PollCallback create_python_poll(py::handle progress) {
  raise_if_interrupted();
  return [progress, thread = PyThreadState_Get()](long completed, long total) {
    const GilAcquire gil(thread);
    raise_if_interrupted();
    if (!progress.is_none()) progress(completed, total);
  };
}

void set_cancellation_callback(const py::function& callback) { get_thread_dict()[kCallbackKey] = callback; }

}  // namespace gm
