// Makes the posterior of each variance closer to normal than it is on the log scale.
//
// A weakly identified variance is approximately normal on its own scale, truncated at 0. Its logarithm is
// then strongly skewed, and no single step size suits it. It is therefore sampled as threshold *
// softplus(rate * w), which is exponential below the threshold and linear above it.
//
// As the variance of a random effect tends to 0, so does the rest of its row of the Cholesky factor, which
// creates a funnel. Those elements are sampled as multiples of sqrt(variance / (variance + threshold)), if
// that improves normality.
#pragma once

#include <utility>
#include <vector>

#include "parameters/parameter_map.hpp"

namespace gm {

class VarianceTransform {
 public:
  // The transform is the identity until `fit_to_draws` is called.
  explicit VarianceTransform(const ParameterMap& map);

  // Converts w to the map's coordinates u, in place. Returns the log-Jacobian, up to a constant.
  double apply_forward(Vector& point);
  void apply_inverse(Eigen::Ref<Vector> point) const;
  // Converts a gradient in u, at the point of the last `apply_forward`, to one in w, and adds that of the
  // log-Jacobian.
  void backpropagate(Vector& gradient) const;
  // Chooses each threshold to maximise the normality of the draws of u, which are the columns.
  void fit_to_draws(const Matrix& draws) { fit_softplus_maps(draws), fit_row_scalings(draws); }

 private:
  struct SoftplusMap {
    int coordinate;
    double threshold, rate;
    double slope = 0, jacobian_slope = 0;  // at the point last mapped
  };

  struct RowScaling {
    int element, pivot;                                  // coordinates
    double threshold, typical;                           // variances; the factor is 1 at the typical one
    double factor = 1, log_factor_slope = 0, value = 0;  // at the last point; the slope is in u[pivot]

    double compute_factor(double variance) const;
  };

  void fit_softplus_maps(const Matrix& draws);
  void fit_row_scalings(const Matrix& draws);

  std::vector<std::pair<int, int>> off_diagonals_;  // each with the diagonal coordinate of its row
  std::vector<RowScaling> row_scalings_;
  std::vector<int> variances_;  // coordinates u that are half the log of a variance
  std::vector<SoftplusMap> softplus_maps_;
};

}  // namespace gm
