// The REML criterion of a one-class Gaussian model, in which beta is integrated out.
#pragma once

#include "likelihood/composite.hpp"

namespace gm {

// A request for statistics is evaluated on the unrestricted likelihood, which the M-step maximises.
class RestrictedLikelihood : public CompositeLikelihood {
 public:
  using CompositeLikelihood::CompositeLikelihood;

  std::unique_ptr<Evaluator> create_evaluator(const ParameterMap* map, ExecutionContext& context,
                                              bool is_parallel) const override;
};

}  // namespace gm
