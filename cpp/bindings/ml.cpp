// The multistart search, and the derivatives at a point.
#include "bindings/bindings.hpp"
#include "ml/search.hpp"

namespace gm {
namespace {

// Returns the getter of an array with get_field(record) for each record of a `SearchResult` member.
template <class Record, class GetField>
auto create_column_getter(std::vector<Record> SearchResult::* records, GetField get_field) {
  return [=](const SearchResult& result) {
    py::array_t<std::invoke_result_t<GetField, const Record&>> column(std::ssize(result.*records));
    std::ranges::transform(result.*records, column.mutable_data(), get_field);
    return column;
  };
}

// The same for a vector of each maximum, as the rows of a matrix.
template <class GetField>
auto create_vector_getter(GetField get_field) {
  return [=](const SearchResult& result) {
    RowMatrix rows(result.maxima.size(), result.maxima.empty() ? 0 : get_field(result.maxima[0]).size());
    for (int i = 0; i < rows.rows(); ++i) rows.row(i) = get_field(result.maxima[i]);
    return rows;
  };
}

SearchResult run_search(const SearchProblem& problem, const SearchSettings& settings,
                        const std::vector<Vector>& given_starts, int thread_count,
                        const ProgressCallback& progress) {
  check_compatible(problem.likelihood, problem.map),
      check_compatible(problem.screening_likelihood, problem.bounded_map);
  check_parameter_count(problem.initial_phi.size(), problem.map.layout().size());
  for (const Vector& phi : given_starts) check_parameter_count(phi.size(), problem.map.layout().size());
  return call_core(thread_count, progress, [&](ExecutionContext& context) {
    return search_maximum(problem, settings, given_starts, context);
  });
}

struct Derivatives : OptimizerState, Curvature {};

Derivatives compute_derivatives(const Likelihood& likelihood, const ParameterMap& map, const Vector& u,
                                int thread_count) {
  check_compatible(likelihood, map), check_parameter_count(u.size(), map.size());
  return call_core(thread_count, py::none(), [&](ExecutionContext& context) {
    Derivatives result{{.u = u}, {}};
    Objective objective(likelihood, map, context, true);
    if (!objective.evaluate(result, &result.outer_product))
      throw std::domain_error("the likelihood is undefined at u");
    result.information = objective.compute_information(result, result.outer_product);
    return result;
  });
}

// Enumerations are converted to their integer values.
void bind_search_result(py::module_& module) {
  py::class_<SearchResult> result(module, "SearchResult", py::module_local());
  const auto bind_start_column = [&](const char* name, auto get_field) {
    result.def_property_readonly(name, create_column_getter(&SearchResult::starts, get_field));
  };
  const auto bind_maximum_column = [&](const char* name, auto get_field) {
    result.def_property_readonly(name, create_column_getter(&SearchResult::maxima, get_field));
  };
  bind_start_column("start_kinds", [](auto& s) { return static_cast<int>(s.kind); });
  bind_start_column("start_statuses", [](auto& s) { return static_cast<int>(s.status); });
  bind_start_column("start_degeneracies", [](auto& s) { return static_cast<int>(s.degeneracy.kind); });
  bind_start_column("start_degenerate_classes", [](auto& s) { return s.degeneracy.class_index; });
  bind_start_column("start_maximum_indices", [](auto& s) { return s.maximum_index; });
  bind_start_column("start_logliks", [](auto& s) { return s.loglik; });
  bind_maximum_column("maximum_logliks", [](auto& m) { return m.state.loglik; });
  bind_maximum_column("maximum_start_counts", [](auto& m) { return m.start_count; });
  bind_maximum_column("maximum_degeneracies", [](auto& m) { return static_cast<int>(m.degeneracy.kind); });
  bind_maximum_column("maximum_is_stationary", [](auto& m) { return m.is_stationary; });
  bind_maximum_column("maximum_is_screening_only", [](auto& m) { return m.is_screening_only; });
  result.def_property_readonly("maximum_phis", create_vector_getter([](auto& m) { return m.phi; }))
      .def_property_readonly("maximum_class_sizes",
                             create_vector_getter([](auto& m) { return m.state.class_sizes; }))
      .def_property_readonly(
          "best_u", [](const SearchResult& r) { return r.maxima.empty() ? Vector() : r.maxima[0].state.u; })
      .def_property_readonly("information", [](const SearchResult& r) { return r.curvature.information; })
      .def_property_readonly("outer_product", [](const SearchResult& r) { return r.curvature.outer_product; })
      .def_property_readonly("collapsed_phi", [](const SearchResult& r) { return r.collapsed_phi; })
      .def_readonly("pass_count", &SearchResult::pass_count);
}

}  // namespace

void bind_ml(py::module_& module) {
  const py::module_local local;
  bind_search_result(module);

  py::class_<SearchSettings>(module, "SearchSettings", local)
      .def(py::init<int, int, std::uint64_t, bool>(), "start_count"_a, "max_start_count"_a, "seed"_a,
           "verifies_best"_a = true);
  py::class_<SearchAssessment>(module, "SearchAssessment", local)
      .def_readonly("rare_count", &SearchAssessment::rare_count)
      .def_readonly("is_complete", &SearchAssessment::is_complete);
  module.def("assess_search", &assess_search, "logliks"_a, "replication_counts"_a, "start_count"_a,
             "is_latent"_a = true);
  py::class_<SearchProblem>(module, "SearchProblem", local)
      .def(py::init<const Likelihood&, const Likelihood&, const ParameterMap&, const ParameterMap&, Vector,
                    bool>(),
           "likelihood"_a, "screening_likelihood"_a, "map"_a, "bounded_map"_a, "initial_phi"_a, "is_latent"_a,
           py::keep_alive<1, 2>(), py::keep_alive<1, 3>(), py::keep_alive<1, 4>(), py::keep_alive<1, 5>())
      .def("search_maximum", &run_search, "settings"_a, "given_starts"_a, "thread_count"_a, "progress"_a);

  py::class_<Derivatives>(module, "Derivatives", local)
      .def_readonly("loglik", &Derivatives::loglik)
      .def_readonly("gradient", &Derivatives::gradient)
      .def_readonly("information", &Derivatives::information)
      .def_readonly("outer_product", &Derivatives::outer_product);
  module.def("compute_derivatives", &compute_derivatives, "likelihood"_a, "map"_a, "u"_a,
             "thread_count"_a = 1);
}

}  // namespace gm
