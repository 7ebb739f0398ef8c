// Distinguishes proper maxima from degenerate ones.
#pragma once

#include <vector>

#include "likelihood/likelihood.hpp"

namespace gm {

enum class DegeneracyKind {
  kNone,
  kCollapsed,  // the class's covariance is nearly singular, so the likelihood is unbounded nearby
  kTooSmall,   // the class has its own variances, and no more subjects than its own parameters
  kEmpty,
  kDuplicate,  // the class has the same parameters as another
};

struct DegeneracyResult {
  DegeneracyKind kind = DegeneracyKind::kNone;
  int class_index = -1;

  bool is_degenerate() const { return kind != DegeneracyKind::kNone; }
};

class DegeneracyChecker {
 public:
  // `pooled` is an estimate of phi with identical classes. If `is_latent` is false, every subject's class is
  // known.
  DegeneracyChecker(const Likelihood& likelihood, const ParameterMap& map, const Vector& pooled,
                    bool is_latent);

  // If `is_converged` is false, the variance and class-size thresholds are relaxed.
  DegeneracyResult check_degeneracy(const Vector& phi, const Vector& class_sizes, bool is_converged) const;
  DegeneracyResult check_class_sizes(const Vector& class_sizes, bool is_converged) const;
  // The number of BFGS iterations between checks, which grows with the cost of a check.
  int check_interval() const { return check_interval_; }

 private:
  int find_duplicate_class(const Vector& phi) const;

  const ParameterLayout& layout_;
  bool is_latent_;
  int check_interval_ = 5;
  std::vector<std::unique_ptr<CollapseCheck>> collapse_checks_;  // for each term
  std::vector<int> min_class_sizes_;                             // exclusive
};

}  // namespace gm
