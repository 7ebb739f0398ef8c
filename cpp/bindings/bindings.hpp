// Declarations that the binding files share. All types are module-local, because one process may load the
// modules of several instruction sets.
#pragma once

#include <pybind11/eigen.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/typing.h>

#include <string>

#include "bindings/call.hpp"
#include "likelihood/likelihood.hpp"

namespace gm {

namespace py = pybind11;
using namespace py::literals;

// progress(completed, total), or None.
using ProgressCallback = py::typing::Optional<py::typing::Callable<void(int, int)>>;

inline void check_parameter_count(Eigen::Index actual, int expected) {
  if (actual != expected)
    throw py::value_error("expected " + std::to_string(expected) + " parameters, got " +
                          std::to_string(actual));
}

inline void check_compatible(const Likelihood& likelihood, const ParameterMap& map) {
  check_parameter_count(map.layout().size(), likelihood.layout().size());
  check_parameter_count(map.layout().width(), likelihood.layout().width());
}

void bind_parameters(py::module_& module);
void bind_likelihood(py::module_& module);
void bind_ml(py::module_& module);
void bind_profile(py::module_& module);
void bind_bayes(py::module_& module);

}  // namespace gm
