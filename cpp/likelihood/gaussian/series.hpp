// One class's covariance V = Z Psi Z' + Theta for long series, whose residuals are independent, AR(1) or
// equally correlated.
//
// A bidiagonal W whitens the residuals: (W e)_t = (e_t / s_t - f_t e_{t-1} / s_{t-1}) / sqrt(1 - f_t^2),
// where f_t = rho^gap. Under compound symmetry it is (e_t / s_t - c sum(e / s)) / sqrt(1 - rho) instead.
// With Psi = L S L' and U = W Z L, Woodbury's identity needs only the q-by-q matrix
// C = S + U'U, and V is positive definite exactly when C has the signs of S. All costs are linear in n.
#pragma once

#include <algorithm>

#include "likelihood/gaussian/class_parameters.hpp"

namespace gm {

class SeriesCovariance {
 public:
  static constexpr int kRowCount = -1;

  static int get_scratch_size(const GaussianShape& shape, int row_count, int) {
    const int q = shape.random_count;
    return row_count * (8 + 3 * q) + 2 * packed_size(q) + 2 * q;
  }

  SeriesCovariance() = default;
  SeriesCovariance(const GaussianShape& shape, const PanelBatch& batch, const Lanes* z,
                   const ClassParameters& parameters, Lanes* memory)
      : shape_(&shape),
        batch_(&batch),
        parameters_(&parameters),
        z_(z),
        n_(batch.row_count),
        q_(shape.random_count) {
    const auto allocate = [&](int size) { return std::exchange(memory, memory + size); };
    inverse_sd_ = allocate(n_), lag_correlation_ = allocate(n_), inverse_innovation_sd_ = allocate(n_),
    work_ = allocate(2 * n_), whitened_ = allocate(n_);
    loading_ = allocate(n_ * q_), u_ = allocate(n_ * q_), minus_inverse_ = allocate(packed_size(q_)),
    effect_work_ = allocate(2 * q_);
    squares_ = allocate(n_), products_ = allocate(n_), effect_products_ = allocate(packed_size(q_)),
    cross_ = allocate(n_ * q_);
    reset_sums();

    rho_ = batch.gap ? std::copysign(std::max(std::abs(parameters.rho[0]), 1e-30), parameters.rho[0]) : 0;
    const double log_rho = batch.gap ? std::log(std::abs(rho_)) : 0, sign_change = rho_ < 0 ? -2 : 0;
    LogProduct determinant;
    for (int t = 0; t < n_; ++t) {
      const Lanes mask = get_row_mask(batch, t), sd = get_row_value(shape, batch, parameters.sd.data(), t);
      lag_correlation_[t] = batch.gap && t ? exp_nonpositive(batch.gap[t] * log_rho) *
                                                 (mask + sign_change * batch.gap_parity[t])
                                           : 0.0;
      const Lanes innovation_variance = 1.0 - lag_correlation_[t] * lag_correlation_[t];
      inverse_sd_[t] = mask / sd,
      inverse_innovation_sd_[t] = batch.gap ? 1.0 / sqrt(innovation_variance) : 1.0;
      determinant.multiply(mask * sd * sd * innovation_variance + (1.0 - mask));
    }
    is_compound_ = shape.correlation.is_compound_symmetric();
    if (is_compound_) initialize_compound(determinant);
    for (int a = 0; a < q_; ++a) {
      Lanes *loading = loading_ + a * n_, *u = u_ + a * n_;
      for (int t = 0; t < n_; ++t) {
        loading[t] = 0.0;
        for (int b = 0; b < q_; ++b) loading[t] += z[t * q_ + b] * parameters.root(b, a);
      }
      whiten_rows(loading, u);
      for (int b = 0; b <= a; ++b)
        minus_inverse_[packed_index(a, b)] = dot(u, u_ + b * n_) + (a == b ? parameters.sign[a] : 0.0);
    }
    apply_sweep_operator<-1>(minus_inverse_, q_, effect_work_, parameters.sign.data(), determinant);
    log_determinant = determinant.value();
    if (is_compound_) log_determinant += (batch.visit_count - 1.0) * std::log1p(-rho_);
  }

  // a = V^-1 r; returns r' a.
  GM_INLINE Lanes solve(const Lanes* __restrict r, Lanes* __restrict a) const {
    whiten_rows(r, whitened_);
    for (int b = 0; b < q_; ++b) effect_work_[b] = dot(u_ + b * n_, whitened_);
    for (int b = 0; b < q_; ++b) {
      Lanes minus_mode = 0.0;
      for (int c = 0; c < q_; ++c) minus_mode += minus_inverse_[packed_index(b, c)] * effect_work_[c];
      for (int t = 0; t < n_; ++t) whitened_[t] += u_[b * n_ + t] * minus_mode;
    }
    Lanes next = 0.0, quadratic = 0.0;
    if (is_compound_) subtract_mean(whitened_);
    for (int t = n_ - 1; t >= 0; --t) {
      const Lanes current = whitened_[t] * inverse_innovation_sd_[t];
      a[t] = (current - next) * inverse_sd_[t], quadratic += a[t] * r[t];
      next = current * lag_correlation_[t];
    }
    return quadratic;
  }

  // Accumulates the moments of `size` slots with weights w.
  GM_INLINE void add_subjects(int size, const Lanes* w, const Lanes* r, const Lanes* a) {
    for (int i = 0; i < size; ++i) add_slot(w[i], r + i * n_, a + i * n_);
  }

  // Adds the gradient of the accumulated subjects, whose weights sum to `total`, and resets the sums.
  void flush_gradient(const Lanes total, Lanes* gradient) {
    flush_effects(total, gradient);
    add_conditional_covariance(total);
    is_compound_ ? flush_compound(total, gradient) : flush_residuals(total, gradient);
    reset_sums();
  }

  Lanes log_determinant;

 private:
  GM_INLINE void whiten_rows(const Lanes* __restrict in, Lanes* __restrict out) const {
    Lanes previous = 0.0;
    for (int t = 0; t < n_; ++t) {
      const Lanes scaled = in[t] * inverse_sd_[t];
      out[t] = (scaled - lag_correlation_[t] * previous) * inverse_innovation_sd_[t];
      previous = scaled;
    }
    if (is_compound_) subtract_mean(out);
  }

  // The correlation matrix has the eigenvalue 1 + (n - 1) rho for the constant vector, and 1 - rho for the
  // others.
  void initialize_compound(LogProduct& determinant) {
    rho_ = parameters_->rho[0], mean_eigenvalue_ = 1.0 + (batch_->visit_count - 1.0) * rho_;
    shrinkage_ = (1.0 - sqrt((1 - rho_) / mean_eigenvalue_)) / batch_->visit_count;
    std::fill_n(inverse_innovation_sd_, n_, Lanes(1 / std::sqrt(1 - rho_)));
    determinant.multiply(mean_eigenvalue_);
  }

  GM_INLINE void subtract_mean(Lanes* values) const {
    const Lanes shift = shrinkage_ * sum_rows(values);
    for (int t = 0; t < n_; ++t) values[t] -= shift * get_row_mask(*batch_, t);
  }

  GM_INLINE Lanes sum_rows(const Lanes* values) const {
    Lanes total = 0.0;
    for (int t = 0; t < n_; ++t) total += values[t];
    return total;
  }

  // Accumulates Z'a, and the standardised residuals after subtracting the predicted random effects.
  GM_INLINE void add_slot(const Lanes w, const Lanes* __restrict r, const Lanes* __restrict a) {
    Lanes *za = effect_work_, *effect = effect_work_ + q_;
    for (int b = 0; b < q_; ++b) {
      za[b] = dot_z_column(b, a);
      for (int c = 0; c <= b; ++c) effect_products_[packed_size(b) + c] += w * za[b] * za[c];
      for (int t = 0; batch_->dz && t < n_; ++t) cross_[t * q_ + b] += w * a[t] * za[b];
    }
    for (int b = 0; b < q_; ++b) {
      effect[b] = 0.0;
      for (int c = 0; c < q_; ++c) effect[b] += za[c] * parameters_->psi[packed_index(b, c)];
    }
    Lanes* __restrict e = whitened_;
    for (int t = 0; t < n_; ++t) {
      Lanes residual = r[t];
      for (int b = 0; b < q_; ++b) residual -= z_[t * q_ + b] * effect[b];
      e[t] = residual * inverse_sd_[t];
    }
    add_moments(w, e, e);
  }

  // Adds w u_t v_t to the squares, and to the products w u_t times the previous v, or the sum of all v.
  GM_INLINE void add_moments(const Lanes w, const Lanes* u, const Lanes* v) {
    Lanes other_factor = is_compound_ ? sum_rows(v) : 0.0;
    for (int t = 0; t < n_; ++t) {
      const Lanes weighted = w * u[t];
      squares_[t] += weighted * v[t], products_[t] += weighted * other_factor;
      if (!is_compound_) other_factor = v[t];
    }
  }

  GM_INLINE Lanes dot(const Lanes* a, const Lanes* b) const {
    Lanes total = 0.0;
    for (int t = 0; t < n_; ++t) total += a[t] * b[t];
    return total;
  }

  GM_INLINE Lanes dot_z_column(int column, const Lanes* a) const {
    Lanes total = 0.0;
    for (int t = 0; t < n_; ++t) total += z_[t * q_ + column] * a[t];
    return total;
  }

  void reset_sums() { std::fill(squares_, cross_ + (batch_->dz ? n_ * q_ : 0), Lanes(0.0)); }

  void flush_effects(const Lanes total, Lanes* gradient) {
    Lanes *column = work_, *solved = work_ + n_;
    for (int b = 0; b < q_; ++b) {
      for (int t = 0; t < n_; ++t) column[t] = z_[t * q_ + b];
      solve(column, solved);
      for (int c = 0; c <= b; ++c)
        gradient[shape_->psi_offset + packed_index(b, c)] +=
            (effect_products_[packed_index(b, c)] - total * dot_z_column(c, solved)) * (b == c ? 0.5 : 1.0);
      for (int t = 0; batch_->dz && t < n_; ++t) cross_[t * q_ + b] -= total * solved[t];
    }
    for (int t = 0; batch_->dz && t < n_; ++t)
      add_score_gradient(*shape_, *batch_, *parameters_, t, cross_ + t * q_, gradient);
  }

  // The standardised residuals' conditional covariance is Z L C^-1 L' Z' / (s s').
  void add_conditional_covariance(const Lanes total) {
    Lanes *covariance_row = work_, *current = work_ + n_;
    for (int b = 0; b < q_; ++b) {
      for (int t = 0; t < n_; ++t) {
        Lanes element = 0.0;
        for (int c = 0; c < q_; ++c) element -= minus_inverse_[packed_index(b, c)] * loading_[c * n_ + t];
        covariance_row[t] = element * inverse_sd_[t], current[t] = loading_[b * n_ + t] * inverse_sd_[t];
      }
      add_moments(total, covariance_row, current);
    }
  }

  // By Fisher's identity, the gradient is that of the residuals' density at their expected moments.
  void flush_residuals(const Lanes total, Lanes* gradient) const {
    Lanes next_contribution = 0.0, log_rho_gradient = 0.0;
    for (int t = n_ - 1; t >= 0; --t) {
      const Lanes f = lag_correlation_[t], precision = inverse_innovation_sd_[t] * inverse_innovation_sd_[t],
                  previous = t ? squares_[t - 1] : Lanes(0.0);
      const Lanes current = precision * (squares_[t] - f * products_[t]);
      const Lanes lagged = precision * (f * previous - products_[t]);
      add_row_value(*shape_, *batch_, gradient + shape_->theta_offset, t,
                    0.5 * (current + next_contribution - total) * inverse_sd_[t] * inverse_sd_[t]);
      next_contribution = f * lagged;
      if (batch_->gap)
        log_rho_gradient +=
            batch_->gap[t] * f * (f * precision * (total - current - next_contribution) - lagged);
    }
    if (batch_->gap) gradient[shape_->rho_offset] += log_rho_gradient * (1 / rho_);
  }

  // The same for compound symmetry, where the inverse correlation matrix is (I - coefficient 1 1') / (1 -
  // rho).
  void flush_compound(const Lanes total, Lanes* gradient) const {
    const double precision = 1 / (1 - rho_);
    const Lanes coefficient = rho_ / mean_eigenvalue_, n = batch_->visit_count;
    Lanes quadratic = 0.0;
    for (int t = 0; t < n_; ++t) {
      const Lanes current = precision * (squares_[t] - coefficient * products_[t]);
      add_row_value(*shape_, *batch_, gradient + shape_->theta_offset, t,
                    0.5 * (current - total) * inverse_sd_[t] * inverse_sd_[t]);
      quadratic += current;
    }
    gradient[shape_->rho_offset] += 0.5 * precision *
                                    (total * (n * (n - 1.0) * coefficient) - quadratic +
                                     sum_rows(products_) / (mean_eigenvalue_ * mean_eigenvalue_));
  }

  const GaussianShape* shape_;
  const PanelBatch* batch_;
  const ClassParameters* parameters_;
  const Lanes* z_;
  int n_, q_;
  bool is_compound_;
  double rho_;
  Lanes mean_eigenvalue_, shrinkage_;
  Lanes *inverse_sd_, *lag_correlation_, *inverse_innovation_sd_, *work_, *whitened_, *loading_, *u_,
      *minus_inverse_, *effect_work_;
  Lanes *squares_, *products_, *effect_products_, *cross_;  // the weighted sums, contiguous in memory
};

}  // namespace gm
