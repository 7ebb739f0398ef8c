// The covariance V of one class in one batch: a dense leading block, inverted once per pattern, followed by a
// diagonal tail.
//
// With a = V^-1 r, the gradient in V is G = (sum w a a' - V^-1 sum w) / 2, so the subjects contribute only
// weighted sums. Psi and Theta need not be invertible or positive definite.
#pragma once

#include "likelihood/gaussian/class_parameters.hpp"

namespace gm {

// H, N and Q are the numbers of dense rows, of all rows and of random effects, or -1 if known only at run
// time.
template <int H, int N = -1, int Q = -1>
class DenseCovariance {
 public:
  static constexpr int kRowCount = N;

  static int get_scratch_size(const GaussianShape& shape, int row_count, int dense_count) {
    return 2 * (packed_size(dense_count) + row_count) + dense_count * (shape.random_count + 2);
  }

  DenseCovariance() = default;
  GM_INLINE DenseCovariance(const GaussianShape& shape, const PanelBatch& batch, const Lanes* z,
                            const ClassParameters& parameters, Lanes* memory)
      : shape_(&shape),
        batch_(&batch),
        parameters_(&parameters),
        z_(z),
        dense_count_(batch.dense_count),
        row_count_(batch.row_count) {
    const int h = dense_count(), q = effect_count();
    minus_inverse_ = memory, moments_ = memory + packed_size(h);
    tail_inverse_ = moments_ + packed_size(h), tail_moments_ = tail_inverse_ + row_count();
    sd_ = tail_moments_ + row_count(), work_ = sd_ + h;

    Lanes* __restrict v = minus_inverse_;
    for (int index = 0; index < packed_size(h); ++index) v[index] = 0.0, moments_[index] = 0.0;
    for (int a = 0; a < q; ++a)
      for (int s = 0; s < h; ++s) {
        Lanes z_psi = 0.0;
        for (int b = 0; b < q; ++b) z_psi += z[s * q + b] * parameters.psi[packed_index(a, b)];
        for (int t = 0; t <= s; ++t) v[packed_size(s) + t] += z_psi * z[t * q + a];
      }
    for (int s = 0; s < h; ++s) v[packed_index(s, s)] += get_row_value(shape, batch, parameters.theta, s);
    if (!shape.correlation.is_independent()) add_correlations();

    LogProduct determinant;
    apply_sweep_operator<H>(v, h, work_, nullptr, determinant);
    for (int t = h; t < row_count(); ++t) {
      tail_moments_[t] = 0.0, tail_inverse_[t] = parameters.inverse_theta;
      if (!shape.by_occasion) continue;
      const Lanes theta = get_row_value(shape, batch, parameters.theta, t);
      tail_inverse_[t] = 1.0 / theta;
      determinant.multiply(theta);
    }
    log_determinant = determinant.value();
    if (h < row_count() && !shape.by_occasion)
      log_determinant += (batch.visit_count - h) * parameters.log_theta;
  }

  // a = V^-1 r; returns r' a.
  GM_INLINE Lanes solve(const Lanes* __restrict r, Lanes* __restrict a) const {
    const int h = dense_count();
    Lanes quadratic = 0.0;
    for (int s = 0; s < h; ++s) {
      Lanes total = 0.0;
      for (int t = 0; t < h; ++t) total -= minus_inverse_[packed_index(s, t)] * r[t];
      a[s] = total, quadratic += total * r[s];
    }
    for (int t = h; t < row_count(); ++t) a[t] = r[t] * tail_inverse_[t], quadratic += a[t] * r[t];
    return quadratic;
  }

  // Accumulates the moments of `size` slots with weights w.
  GM_INLINE void add_subjects(int size, const Lanes* __restrict w, const Lanes*, const Lanes* __restrict a) {
    const int h = dense_count(), n = row_count();
    Lanes* __restrict moments = moments_;
    if constexpr (H > 0) {
#pragma GCC unroll 8
      for (int s = 0; s < H; ++s) {
        Lanes row[H];  // stays in registers
        for (int t = 0; t <= s; ++t) row[t] = moments[packed_size(s) + t];
        for (int i = 0; i < size; ++i) {
          const Lanes weighted = w[i] * a[i * n + s];
          for (int t = 0; t <= s; ++t) row[t] += weighted * a[i * n + t];
        }
        for (int t = 0; t <= s; ++t) moments[packed_size(s) + t] = row[t];
      }
    } else {
      for (int i = 0; i < size; ++i)
        for (int s = 0; s < h; ++s) {
          const Lanes weighted = w[i] * a[i * n + s];
          for (int t = 0; t <= s; ++t) moments[packed_size(s) + t] += weighted * a[i * n + t];
        }
    }
    for (int t = h; t < n; ++t) {
      Lanes total = tail_moments_[t];
      for (int i = 0; i < size; ++i) total += w[i] * a[i * n + t] * a[i * n + t];
      tail_moments_[t] = total;
    }
  }

  // Adds the gradient of the accumulated subjects, whose weights sum to `total`, and resets the moments.
  GM_INLINE void flush_gradient(const Lanes total, Lanes* __restrict gradient) {
    const GaussianShape& shape = *shape_;
    const int h = dense_count(), q = effect_count();
    Lanes* __restrict twice_g = moments_, * __restrict gz = work_, *theta = gradient + shape.theta_offset;
    for (int index = 0; index < packed_size(h); ++index) twice_g[index] += total * minus_inverse_[index];
    for (int a = 0; a < q; ++a) {
      for (int s = 0; s < h; ++s) {
        Lanes element = 0.0;
        for (int t = 0; t < h; ++t) element += twice_g[packed_index(s, t)] * z_[t * q + a];
        gz[s * q + a] = element;
      }
      for (int b = 0; b <= a; ++b) {
        Lanes element = 0.0;
        for (int s = 0; s < h; ++s) element += gz[s * q + a] * z_[s * q + b];
        gradient[shape.psi_offset + packed_size(a) + b] += element * (a == b ? 0.5 : 1.0);
      }
    }
    for (int s = 0; s < h; ++s) add_row_value(shape, *batch_, theta, s, 0.5 * twice_g[packed_index(s, s)]);
    for (int t = h; t < row_count(); ++t) {
      const Lanes count = shape.by_occasion ? Lanes(1.0) : t == h ? batch_->visit_count - h : Lanes(0.0);
      add_row_value(shape, *batch_, theta, t, 0.5 * (tail_moments_[t] - total * count * tail_inverse_[t]));
      tail_moments_[t] = 0.0;
    }
    if (!shape.correlation.is_independent()) flush_correlation_gradient(gradient);
    for (int s = 0; batch_->dz && s < h; ++s)
      add_score_gradient(shape, *batch_, *parameters_, s, gz + s * q, gradient);
    for (int index = 0; index < packed_size(h); ++index) twice_g[index] = 0.0;
  }

  Lanes log_determinant;

 private:
  GM_INLINE int dense_count() const { return H >= 0 ? H : dense_count_; }
  GM_INLINE int row_count() const { return N >= 0 ? N : row_count_; }
  GM_INLINE int effect_count() const { return Q >= 0 ? Q : shape_->random_count; }

  // Calls callback(s, t, the index of rho in each lane) for every pair of rows.
  template <class Visit>
  void for_each_pair(const Visit& callback) const {
    std::int32_t rho_indices[kLaneCount] = {};
    const std::vector<std::int32_t>& occasion = batch_->occasion;
    for (int s = 1; s < dense_count(); ++s)
      for (int t = 0; t < s; ++t) {
        for (int lane = 0; lane < kLaneCount && shape_->correlation.requires_occasions(); ++lane)
          rho_indices[lane] = shape_->correlation.get_parameter_index(occasion[s * kLaneCount + lane],
                                                                      occasion[t * kLaneCount + lane]);
        callback(s, t, rho_indices);
      }
  }

  void add_correlations() {
    for (int s = 0; s < dense_count(); ++s)
      sd_[s] = get_row_value(*shape_, *batch_, parameters_->sd.data(), s);
    for_each_pair([&](int s, int t, const std::int32_t* rho_indices) {
      minus_inverse_[packed_index(s, t)] += sd_[s] * sd_[t] * gather(parameters_->rho, rho_indices);
    });
  }

  void flush_correlation_gradient(Lanes* gradient) {
    for (int s = 0; s < dense_count(); ++s) get_row_sum(s) = 0.0;
    for_each_pair([&](int s, int t, const std::int32_t* rho_indices) {
      const Lanes derivative = moments_[packed_index(s, t)] * sd_[s] * sd_[t],
                  product = derivative * gather(parameters_->rho, rho_indices);
      scatter_add(gradient + shape_->rho_offset, rho_indices, derivative);
      get_row_sum(s) += product, get_row_sum(t) += product;
    });
    for (int s = 0; s < dense_count(); ++s)
      add_row_value(*shape_, *batch_, gradient + shape_->theta_offset, s,
                    0.5 * get_row_sum(s) / (sd_[s] * sd_[s]));
  }

  Lanes& get_row_sum(int s) { return work_[dense_count() * shape_->random_count + s]; }

  const GaussianShape* shape_;
  const PanelBatch* batch_;
  const ClassParameters* parameters_;
  const Lanes* z_;
  int dense_count_, row_count_;
  Lanes *minus_inverse_, *moments_, *tail_inverse_, *tail_moments_, *sd_, *work_;
};

}  // namespace gm
