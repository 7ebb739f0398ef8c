// The parameters of one class in the forms that the covariance classes need, and shared SIMD operations.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "likelihood/gaussian/panel.hpp"

namespace gm {

struct ClassParameters {
  void set_values(const GaussianShape& shape, const double* values, bool uses_series) {
    beta = values + shape.beta_offset, psi = values + shape.psi_offset, theta = values + shape.theta_offset,
    rho = values + shape.rho_offset;
    log_theta = shape.by_occasion ? 0 : std::log(theta[0]), inverse_theta = 1 / theta[0];
    sd.resize(shape.residual_count());
    if (uses_series || !shape.correlation.is_independent())
      for (int t = 0; t < shape.residual_count(); ++t) sd[t] = std::sqrt(theta[t]);
    if (!uses_series) return;
    min_variance = *std::min_element(theta, theta + shape.residual_count());
    precision.resize(sd.size()), log_variance.resize(sd.size());
    for (int t = 0; t < shape.residual_count(); ++t)
      precision[t] = 1 / theta[t], log_variance[t] = std::log(theta[t]);
    const EigenDecomposition decomposition(unpack_symmetric(psi, shape.random_count));
    root = (decomposition.vectors * decomposition.values.cwiseAbs().cwiseSqrt().asDiagonal())
               .rowwise()
               .reverse();
    sign = decomposition.values.reverse().unaryExpr([](double x) { return x < 0 ? -1.0 : 1.0; });
  }

  const double *beta, *psi, *theta, *rho;
  double log_theta, inverse_theta, min_variance;
  std::vector<double> sd, precision, log_variance;
  Matrix root;  // Psi = root diag(sign) root', the positive directions first
  Vector sign;
};

// Returns 1 in the lanes that have a row t, and 0 where a series is padded to the length of its batch.
GM_INLINE Lanes get_row_mask(const PanelBatch& batch, int t) {
  return min(max(batch.visit_count - t, 0.0), 1.0);
}

// Returns the value of a residual parameter at row t of each lane.
GM_INLINE Lanes get_row_value(const GaussianShape& shape, const PanelBatch& batch, const double* table,
                              int t) {
  return shape.by_occasion ? gather(table, &batch.occasion[t * kLaneCount]) : Lanes(table[0]);
}

// Adds `value` to the table entry that `get_row_value` reads.
GM_INLINE void add_row_value(const GaussianShape& shape, const PanelBatch& batch, Lanes* table, int t,
                             const Lanes& value) {
  if (shape.by_occasion)
    scatter_add(table, &batch.occasion[t * kLaneCount], value);
  else
    table[0] += value;
}

// A sum of logs that takes one log for every eight factors. It is NaN if a factor is not positive.
class LogProduct {
 public:
  GM_INLINE void multiply(const Lanes& factor) {
    product_ *= factor, minimum_ = min(minimum_, factor);
    if (++count_ % 8 == 0) total_ += log(product_), product_ = 1.0;
  }
  GM_INLINE Lanes value() const {
    const Lanes nan_flag = 0.0 / max(minimum_, 0.0);
    return count_ % 8 ? total_ + log(product_) + nan_flag : total_ + nan_flag;
  }

 private:
  Lanes product_ = 1.0, total_ = 0.0, minimum_ = 1.0;
  int count_ = 0;
};

// Replaces a packed symmetric matrix by minus its inverse, with the sweep operator. Pivot k should have
// the sign sign[k], or be positive if `sign` is null. `column` is scratch for n values.
template <int N>
GM_INLINE void apply_sweep_operator(Lanes* __restrict a, int size, Lanes* __restrict column,
                                    const double* sign, LogProduct& determinant) {
  const int n = N >= 0 ? N : size;
  for (int k = 0; k < n; ++k) {
    for (int i = 0; i < n; ++i) column[i] = a[packed_index(i, k)];
    determinant.multiply(sign ? column[k] * sign[k] : column[k]);
    const Lanes inverse = 1.0 / column[k];
    for (int i = 0; i < n; ++i) {
      const Lanes ratio = column[i] * inverse;
      for (int j = 0; j <= i; ++j) a[packed_size(i) + j] -= ratio * column[j];
    }
    for (int i = 0; i < n; ++i) a[packed_index(i, k)] = column[i] * inverse;
    a[packed_index(k, k)] = -inverse;
  }
}

// Adds the covariance's contribution to the gradient in the time score of row t. `gz` is that row of 2 G Z,
// where G is the gradient in the covariance matrix.
GM_INLINE void add_score_gradient(const GaussianShape& shape, const PanelBatch& batch,
                                  const ClassParameters& parameters, int t, const Lanes* gz,
                                  Lanes* gradient) {
  const int q = shape.random_count;
  Lanes total = 0.0;
  for (int a = 0; a < q; ++a)
    for (int b = 0; b < q; ++b) total += batch.dz[t * q + a] * parameters.psi[packed_index(a, b)] * gz[b];
  scatter_add(gradient + shape.score_offset, &batch.occasion[t * kLaneCount], total);
}

}  // namespace gm
