// A likelihood in which the terms are independent given the class: sum over k of P(k) * product of f(data |
// k).
#pragma once

#include "likelihood/pass.hpp"

namespace gm {

class CompositeLikelihood : public Likelihood {
 public:
  // `terms` is indexed by `ParameterBlock::term_index`, and has the `MixingModel` at the index of the
  // membership block. If `use_shortcuts` is false, the terms' specialised algorithms are not offered.
  CompositeLikelihood(const ParameterLayout& layout, LikelihoodTerms terms, bool use_shortcuts);

  const ParameterLayout& layout() const override { return layout_; }
  int subject_count() const override { return mixing_->partition()->subject_count(); }
  double observation_count() const override { return observation_count_; }
  Matrix compute_predictor_moments() const override { return mixing_->compute_predictor_moments(); }

  std::unique_ptr<Evaluator> create_evaluator(const ParameterMap* map, ExecutionContext& context,
                                              bool is_parallel) const override;
  std::unique_ptr<MStep> create_m_step(int term_index, const ParameterMap& map) const override;
  std::unique_ptr<CollapseCheck> create_collapse_check(int term_index, const ParameterMap& map,
                                                       const Vector& pooled) const override;
  GibbsSteps create_gibbs_steps(const ParameterMap& map, const Prior& prior,
                                const ConjugatePriors& conjugates) const override;

 private:
  ParameterLayout layout_;
  LikelihoodTerms terms_;
  const MixingModel* mixing_ = nullptr;
  double observation_count_ = 0;
  bool use_shortcuts_, is_truncated_ = false;
};

}  // namespace gm
