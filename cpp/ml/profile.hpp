// Profile-likelihood limits of functions of the parameters, at a range of confidence levels.
//
// The root of a point for target j is sqrt(deviance / scale), which is compared with a normal quantile.
// The limit at a root is the most extreme value of the target over all points with at most that root. Side 2j
// is the lower limit of target j, and side 2j + 1 its upper limit.
#pragma once

#include "ml/constrained_fit.hpp"

namespace gm {

struct ProfileTarget {
  double scale;
  double step;            // an approximate standard error; 0 omits the target
  double max_distance;    // a limit further than this from the estimate is infinite
  double unbounded_root;  // from this root on, both limits are known to be infinite
  double wald_deviance;   // at the Wald limits, if the log-likelihood is quadratic
  // The distances of the Wald limits from the estimate, at the default root. NaN requests a profile.
  double wald_lower, wald_upper;
};

struct ProfileSettings {
  std::vector<ProfileTarget> targets;
  std::vector<Vector> seeds;         // other maxima, with any labels, from which profiles also start
  std::vector<Vector> reduced_fits;  // results of `fit_reduced_models`, which keep their labels
  Vector roots;                      // the ascending grid on which limits are returned
  double default_root;               // where the limits are most accurate, and the Wald limits are checked
  Matrix covariance;                 // the inverse information, in phi
};

struct ProfileResult {
  RowMatrix distances;  // [side][root]: of the limit from the estimate; NaN where the Wald limit holds
  RowMatrix phis;       // the points that were visited
  Vector deviances;
  long pass_count = 0;
};

// Returns, for each class, the result of `ConstrainedFitter::maximize_without_class`.
std::vector<ProfilePoint> fit_reduced_models(const ProfileProblem& problem, ExecutionContext& context);

ProfileResult compute_profiles(const ProfileProblem& problem, const ProfileSettings& settings,
                               ExecutionContext& context);

}  // namespace gm
