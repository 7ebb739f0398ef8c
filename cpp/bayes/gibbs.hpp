// Runs the Gibbs steps that a likelihood offers. A scan draws the classes given the parameters, then
// parameters given the classes. It is therefore reversible, and its result may be rejected where the prior is
// truncated.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "likelihood/likelihood.hpp"

namespace gm {

class GibbsSampler {
 public:
  GibbsSampler(const Likelihood& likelihood, Evaluator& evaluator, GibbsSteps steps)
      : evaluator_(evaluator),
        steps_(std::move(steps)),
        has_one_class_(likelihood.layout().class_count() == 1),
        uniform_draws_(likelihood.subject_count()),
        labels_(uniform_draws_.size()) {}

  // Runs the steps with this value of `GibbsStep::uses_statistics`. Returns false if there are none or one
  // fails.
  bool run_scan(bool uses_statistics, Vector& phi, RandomStream& random) {
    const auto is_in_scan = [&](const auto& step) { return step->uses_statistics() == uses_statistics; };
    if (std::ranges::none_of(steps_, is_in_scan)) return false;
    const Evaluation empty;
    const Evaluation& evaluation =
        has_one_class_ && !uses_statistics ? empty : draw_classes(phi, uses_statistics, random);
    for (const auto& step : steps_)
      if (is_in_scan(step) && !step->draw_parameters(evaluation, labels_.data(), phi, random)) return false;
    return true;
  }

 private:
  const Evaluation& draw_classes(const Vector& phi, bool needs_statistics, RandomStream& random) {
    for (double& draw : uniform_draws_) draw = random.uniform();
    return evaluator_.evaluate(phi, {.gradient = needs_statistics,
                                     .statistics = needs_statistics,
                                     .uniform_draws = uniform_draws_.data(),
                                     .labels = labels_.data()});
  }

  Evaluator& evaluator_;
  GibbsSteps steps_;
  bool has_one_class_;
  std::vector<double> uniform_draws_;
  std::vector<std::int32_t> labels_;
};

}  // namespace gm
