// The Gaussian outcome: in each class, y ~ N(X beta, Z Psi Z' + Theta). Theta has the residual variances
// theta and the correlations rho. With free time scores, X and Z are linear in the score of each occasion.
#pragma once

#include <cstdint>

#include "parameters/parameter_block.hpp"

namespace gm {

struct GaussianStructure {
  int fixed_count;   // columns of X
  int random_count;  // columns of Z
  bool by_occasion;  // whether each occasion has its own residual variance
  bool free_scores;
  CorrelationStructure correlation;

  int occasion_count() const { return correlation.occasion_count; }
  int residual_count() const { return by_occasion ? occasion_count() : 1; }
  bool requires_occasions() const { return by_occasion || free_scores || correlation.requires_occasions(); }
};

// A structure with the offsets of its parameter blocks in a layout.
struct GaussianShape : GaussianStructure {
  GaussianShape(const GaussianStructure& structure, const TermLayout& term)
      : GaussianStructure(structure),
        class_count(term.layout.class_count()),
        width(term.layout.width()),
        beta_offset(term.get_offset(Role::kMean, fixed_count)),
        psi_offset(term.get_offset(Role::kRandomCovariance, packed_size(random_count))),
        theta_offset(term.get_offset(Role::kResidualVariance, residual_count())),
        rho_offset(term.get_offset(Role::kResidualCorrelation, correlation.parameter_count())),
        score_offset(term.get_offset(Role::kShape, free_scores ? occasion_count() : 0)),
        first_mean(term.layout.count_dimensions(Role::kMean, beta_offset)),
        first_effect(term.layout.count_dimensions(Role::kRandomCovariance, psi_offset)) {}

  // Returns the row of `Evaluation::information` for the coefficients i and j.
  int get_information_index(int i, int j) const { return packed_index(first_mean + i, first_mean + j); }

  int class_count, width;
  int beta_offset, psi_offset, theta_offset, rho_offset, score_offset;
  int first_mean, first_effect;  // the numbers of coefficients and random effects in earlier terms
};

// The caller's arrays, standardised and sorted by subject and time. Matrices are row-major, and a null
// pointer means that the model has no such array.
struct GaussianRows {
  const std::int64_t* start;  // subject i has the rows start[i] to start[i + 1]
  const double *y, *x, *z;
  const double *dx, *dz;  // derivatives of X and Z with respect to the time score
  const double* gap;      // time since the subject's previous visit, for AR(1)
  const std::int64_t* occasion;

  int count_visits(int subject) const { return static_cast<int>(start[subject + 1] - start[subject]); }
};

}  // namespace gm
