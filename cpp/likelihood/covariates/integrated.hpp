// A likelihood in which some subjects lack covariates, which are integrated out.
//
// An incomplete subject is evaluated as several replicas with complete covariates. A cell is one combination
// of factor levels and quadrature nodes. The log-density in a cell is quadratic in the d remaining covariates
// z, so its values at (d + 1)(d + 2) / 2 points give the integral over z exactly. The points are z = 0; e_a
// and -e_a for each a; and e_a + e_b for each a and b < a.
#pragma once

#include "likelihood/likelihood.hpp"

namespace gm {

// Incomplete subjects with the same shape. Their replicas are consecutive, as [cell][point][subject].
struct ReplicaGroup {
  std::vector<int> subjects;  // their indices among all subjects
  int dimension;              // d
  RowMatrix log_weights;      // (cell, subject): the logarithms of the quadrature weights
  Vector sampling_weights;    // by subject; the replicas have the same

  int point_count() const { return packed_size(dimension + 1); }
  int replica_count() const { return point_count() * static_cast<int>(log_weights.size()); }
};

class IntegratedLikelihood : public Likelihood {
 public:
  // `complete` is the likelihood of the subjects in no group, in order; null if there are none. Both
  // likelihoods must outlive this object.
  IntegratedLikelihood(const Likelihood* complete, const Likelihood& replicas,
                       std::vector<ReplicaGroup> groups);

  const ParameterLayout& layout() const override { return replicas_.layout(); }
  int subject_count() const override { return subject_count_; }
  double observation_count() const override {
    return replicas_.observation_count() / replicas_.subject_count() * subject_count_;
  }
  Matrix compute_predictor_moments() const override { return get_main_part().compute_predictor_moments(); }

  std::unique_ptr<Evaluator> create_evaluator(const ParameterMap* map, ExecutionContext& context,
                                              bool is_parallel) const override;
  std::unique_ptr<MStep> create_m_step(int term_index, const ParameterMap& map) const override {
    return replicas_.create_m_step(term_index, map);
  }
  std::unique_ptr<CollapseCheck> create_collapse_check(int term_index, const ParameterMap& map,
                                                       const Vector& pooled) const override {
    return get_main_part().create_collapse_check(term_index, map, pooled);
  }
  // The conditional distributions given the classes are not conjugate once covariates are integrated out.
  GibbsSteps create_gibbs_steps(const ParameterMap&, const Prior&, const ConjugatePriors&) const override {
    return {};
  }

  // Returns weights (class, replica) whose sum with any quadratic function of z is its posterior mean,
  // jointly with the class. A subject's weights add up to 1, and some are negative if d > 0.
  RowMatrix compute_replica_weights(const Vector& phi, ExecutionContext& context) const;

 private:
  friend class IntegratedEvaluator;

  const Likelihood& get_main_part() const {
    return 4 * std::ssize(complete_subjects_) >= subject_count_ ? *complete_ : replicas_;
  }

  const Likelihood* complete_;
  const Likelihood& replicas_;
  std::vector<ReplicaGroup> groups_;
  std::vector<int> complete_subjects_;
  int subject_count_;
};

}  // namespace gm
