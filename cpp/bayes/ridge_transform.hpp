// Linearises the curved posterior ridge of weakly separated classes.
//
// The data determine the overall mean and the total covariance much more precisely than the class differences
// and shares. In the coordinates v, the unweighted average of the class means is the overall mean, and the
// variances are residuals from their regression on the between-class covariance. Both shifts depend only on
// shares and on differences of means, which they do not change. The Jacobian is therefore 1, and the inverse
// subtracts the same shifts.
#pragma once

#include <vector>

#include "parameters/parameter_map.hpp"

namespace gm {

class RidgeTransform {
 public:
  explicit RidgeTransform(const ParameterMap& map);

  void apply_forward(const Vector& v, Vector& u) { apply_shift(u = v, 1); }
  void apply_inverse(const Vector& u, Vector& v) { apply_shift(v = u, -1); }
  // Converts a gradient in u, at the point of the last `apply_forward`, to one in v.
  void backpropagate(Vector& gradient);
  // Regresses the variances on the between-class covariance. The columns are draws of u.
  void fit_to_draws(const Matrix& draws);

 private:
  void compute_moments(const Vector& point);
  void apply_shift(Vector& point, double sign);

  int class_count_, term_count_ = 0, covariance_term_count_ = 0;
  std::vector<int> means_;      // coordinates, [term][class], of the terms that are free in every class
  std::vector<int> logits_;     // for each class a coordinate, or -1
  std::vector<int> variances_;  // coordinates
  Matrix slopes_;               // of the variances on the packed between-class covariance

  Vector shares_, mean_offsets_, between_covariance_;  // mean_offsets_: overall minus unweighted mean
  Matrix deviations_;                                  // of each class from the overall mean, (class, term)
  Vector share_gradient_, covariance_gradient_;
};

}  // namespace gm
