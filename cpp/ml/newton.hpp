// Second-order maximisation: BFGS to approach a maximum, and Newton steps to refine and verify it.
#pragma once

#include <functional>

#include "ml/objective.hpp"

namespace gm {

enum class OptimizerStatus { kIncomplete, kConverged, kFailed };

inline constexpr double kMaxStep = 1;  // in any one coordinate; all coordinates are of order 1

// Takes at most `max_iterations` BFGS steps, with the outer product of the scores as the initial Hessian. It
// converges when the predicted gain is below `tolerance` or `should_stop` returns true. The step limit starts
// at `initial_step_limit`, and grows while the steps approach it.
OptimizerStatus maximize_bfgs(Objective& objective, OptimizerState& state, int max_iterations,
                              double tolerance, double initial_step_limit = kMaxStep,
                              const std::function<bool(const OptimizerState&)>& should_stop = nullptr);

struct Curvature {
  Matrix information, outer_product;  // minus the Hessian; the outer product of the scores
};

// Takes Newton steps with the observed information. It converges when the Newton decrement is negligible and
// the Hessian has no positive eigenvalue.
OptimizerStatus refine_newton(Objective& objective, OptimizerState& state, Curvature& curvature);

}  // namespace gm
