// Draws the random effects of every subject given the classes, and returns their sums of squares.
#pragma once

#include <vector>

#include "likelihood/gaussian/class_parameters.hpp"
#include "support/random.hpp"

namespace gm {

// Both vectors are indexed like phi. The sums are of b b' at Psi, and of the squared residuals at theta.
struct SumsOfSquares {
  Vector sum, count;
};

// Requires independent residuals with positive variances, and fixed time scores. Psi may be singular.
class EffectSampler {
 public:
  EffectSampler(const Panel& panel, const GaussianShape& shape);

  const SumsOfSquares& draw_effects(const Vector& phi, const std::int32_t* labels, RandomStream& random);

 private:
  void gather_parameters(const PanelBatch& batch, int d, const std::int32_t* subjects, const Vector& phi,
                         const std::int32_t* labels);
  void draw_slot(const PanelBatch& batch, RandomStream& random);
  void add_squares(const PanelBatch& batch, const std::int32_t* subjects);

  const Panel& panel_;
  const GaussianShape shape_;
  Matrix roots_;  // a column for each class: R with Psi = R R', column by column
  SumsOfSquares squares_;

  // For the current slot.
  std::int32_t root_offset_[kLaneCount], row_offset_[kLaneCount];
  std::vector<std::int32_t> theta_entry_;
  std::vector<Lanes> root_, residual_, weight_, loading_, precision_, standardized_, effect_;
};

}  // namespace gm
