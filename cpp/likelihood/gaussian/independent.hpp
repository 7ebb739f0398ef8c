// One class's covariance V = Z Psi Z' + Theta, with independent residuals whose variances are positive.
//
// With P = Theta^-1, A = Z' P Z and C = (Psi^-1 + A)^-1, Woodbury's identity gives V^-1 = P - P Z C Z' P.
// C comes from Psi = L S L' as L (S + L' A L)^-1 L', so Psi may be singular or indefinite.
#pragma once

#include <algorithm>
#include <utility>

#include "likelihood/gaussian/dense.hpp"

namespace gm {

// Q is the number of random effects, or -1 if known only at run time.
template <int Q>
class IndependentCovariance {
 public:
  static constexpr int kRowCount = -1;

  static int get_scratch_size(const GaussianShape& shape, int row_count, int) {
    const int q = shape.random_count;
    return 2 * row_count + 4 * packed_size(q) + q * (q + 2);
  }

  IndependentCovariance() = default;
  GM_INLINE IndependentCovariance(const GaussianShape& shape, const PanelBatch& batch, const Lanes* z,
                                  const ClassParameters& parameters, Lanes* memory)
      : shape_(&shape), batch_(&batch), z_(z), n_(batch.row_count) {
    const int q = effect_count(), element_count = packed_size(q);
    const auto allocate = [&](int size) { return std::exchange(memory, memory + size); };
    precision_ = allocate(n_), squares_ = allocate(n_), effect_products_ = allocate(element_count),
    information_ = allocate(element_count);
    minus_c_ = allocate(element_count), inner_ = allocate(element_count), partial_product_ = allocate(q * q),
    work_ = allocate(2 * q);

    Lanes log_theta = 0.0;
    for (int t = 0; t < n_; ++t) {
      const Lanes mask = get_row_mask(batch, t);
      precision_[t] = mask * get_row_value(shape, batch, parameters.precision.data(), t), squares_[t] = 0.0;
      log_theta += mask * get_row_value(shape, batch, parameters.log_variance.data(), t);
    }
    for (int a = 0; a < q; ++a)
      for (int b = 0; b <= a; ++b) {
        Lanes total = 0.0;
        for (int t = 0; t < n_; ++t) total += precision_[t] * z[t * q + a] * z[t * q + b];
        information_[packed_index(a, b)] = total, effect_products_[packed_index(a, b)] = 0.0;
      }
    compute_congruence([&](int a, int b) { return parameters.root(b, a); }, information_, inner_);
    for (int a = 0; a < q; ++a) inner_[packed_index(a, a)] += parameters.sign[a];
    LogProduct determinant;
    apply_sweep_operator<Q>(inner_, q, work_, parameters.sign.data(), determinant);
    compute_congruence([&](int a, int b) { return parameters.root(a, b); }, inner_, minus_c_);
    log_determinant = determinant.value() + log_theta;
  }

  // a = V^-1 r; returns r' a.
  GM_INLINE Lanes solve(const Lanes* __restrict r, Lanes* __restrict a) const {
    const int q = effect_count();
    Lanes registers[2 * std::max(Q, 1)];
    Lanes* __restrict projection = Q > 0 ? registers : work_, * __restrict minus_mode = projection + q;
    for (int b = 0; b < q; ++b) projection[b] = 0.0;
    for (int t = 0; t < n_; ++t) {
      const Lanes weighted = precision_[t] * r[t];
      for (int b = 0; b < q; ++b) projection[b] += weighted * z_[t * q + b];
    }
    for (int b = 0; b < q; ++b) {
      minus_mode[b] = 0.0;
      for (int c = 0; c < q; ++c) minus_mode[b] += minus_c_[packed_index(b, c)] * projection[c];
    }
    Lanes quadratic = 0.0;
    for (int t = 0; t < n_; ++t) {
      Lanes residual = r[t];
      for (int b = 0; b < q; ++b) residual += z_[t * q + b] * minus_mode[b];
      a[t] = residual * precision_[t], quadratic += a[t] * r[t];
    }
    return quadratic;
  }

  // Accumulates the squares of a and the products of Z'a, for `size` slots with weights w.
  GM_INLINE void add_subjects(int size, const Lanes* __restrict w, const Lanes*, const Lanes* __restrict a) {
    const int q = effect_count();
    Lanes registers[std::max(Q, 1)];
    Lanes* __restrict za = Q > 0 ? registers : work_, * __restrict squares = squares_;
    for (int i = 0; i < size; ++i, a += n_) {
      for (int b = 0; b < q; ++b) za[b] = 0.0;
      for (int t = 0; t < n_; ++t) {
        squares[t] += w[i] * a[t] * a[t];
        for (int b = 0; b < q; ++b) za[b] += z_[t * q + b] * a[t];
      }
      for (int b = 0; b < q; ++b)
        for (int c = 0; c <= b; ++c) effect_products_[packed_index(b, c)] += w[i] * za[b] * za[c];
    }
  }

  // Adds the gradient of the accumulated subjects, whose weights sum to `total`, and resets the sums.
  GM_INLINE void flush_gradient(const Lanes total, Lanes* __restrict gradient) {
    const int q = effect_count();
    compute_congruence([&](int a, int b) { return information_[packed_index(a, b)]; }, minus_c_, inner_);
    for (int a = 0; a < q; ++a)
      for (int b = 0, index = packed_size(a); b <= a; ++b, ++index) {  // Z' V^-1 Z = A - A C A
        const Lanes element =
            std::exchange(effect_products_[index], 0.0) - total * (information_[index] + inner_[index]);
        gradient[shape_->psi_offset + index] += element * (a == b ? 0.5 : 1.0);
      }
    for (int t = 0; t < n_; ++t) {
      Lanes minus_leverage = 0.0;
      for (int a = 0; a < q; ++a) {
        Lanes row = 0.0;
        for (int b = 0; b < q; ++b) row += minus_c_[packed_index(a, b)] * z_[t * q + b];
        minus_leverage += row * z_[t * q + a];
      }
      const Lanes diagonal = precision_[t] * (1.0 + precision_[t] * minus_leverage);
      squares_[t] = 0.5 * (squares_[t] - total * diagonal);
    }
    for (int t = 0; t < n_; ++t)
      add_row_value(*shape_, *batch_, gradient + shape_->theta_offset, t, squares_[t]), squares_[t] = 0.0;
  }

  Lanes log_determinant;

 private:
  GM_INLINE int effect_count() const { return Q >= 0 ? Q : shape_->random_count; }

  // Sets out = factor * matrix * factor', where `matrix` and `out` are packed.
  template <class Factor>
  GM_INLINE void compute_congruence(const Factor& factor, const Lanes* __restrict matrix,
                                    Lanes* __restrict out) {
    const int q = effect_count();
    for (int a = 0; a < q; ++a)
      for (int b = 0; b < q; ++b) {
        Lanes element = 0.0;
        for (int c = 0; c < q; ++c) element += factor(a, c) * matrix[packed_index(c, b)];
        partial_product_[a * q + b] = element;
      }
    for (int a = 0; a < q; ++a)
      for (int b = 0; b <= a; ++b) {
        Lanes element = 0.0;
        for (int c = 0; c < q; ++c) element += partial_product_[a * q + c] * factor(b, c);
        out[packed_index(a, b)] = element;
      }
  }

  const GaussianShape* shape_;
  const PanelBatch* batch_;
  const Lanes* z_;
  int n_;
  Lanes *precision_, *information_, *minus_c_;  // P, A and minus C
  Lanes *squares_, *effect_products_;           // the weighted sums
  Lanes *inner_, *partial_product_, *work_;
};

// Woodbury's identity loses precision if a residual variance is small. Such a class is inverted densely,
// unless the batch has more than kMaxDenseRows rows.
template <int Q>
class AdaptiveCovariance {
 public:
  static constexpr int kRowCount = -1;

  AdaptiveCovariance() = default;
  GM_INLINE AdaptiveCovariance(const GaussianShape& shape, const PanelBatch& batch, const Lanes* z,
                               const ClassParameters& parameters, Lanes* memory)
      : uses_woodbury_(parameters.min_variance > kMinWoodburyVariance || batch.row_count > kMaxDenseRows) {
    if (uses_woodbury_)
      log_determinant =
          (new (&woodbury_) IndependentCovariance<Q>(shape, batch, z, parameters, memory))->log_determinant;
    else
      log_determinant =
          (new (&dense_) DenseCovariance<-1>(shape, batch, z, parameters, memory))->log_determinant;
  }

  GM_INLINE Lanes solve(const Lanes* r, Lanes* a) const {
    return uses_woodbury_ ? woodbury_.solve(r, a) : dense_.solve(r, a);
  }
  GM_INLINE void add_subjects(int size, const Lanes* w, const Lanes* r, const Lanes* a) {
    uses_woodbury_ ? woodbury_.add_subjects(size, w, r, a) : dense_.add_subjects(size, w, r, a);
  }
  GM_INLINE void flush_gradient(const Lanes total, Lanes* gradient) {
    uses_woodbury_ ? woodbury_.flush_gradient(total, gradient) : dense_.flush_gradient(total, gradient);
  }

  Lanes log_determinant;

 private:
  static constexpr double kMinWoodburyVariance = 1e-3;

  IndependentCovariance<Q> woodbury_;
  DenseCovariance<-1> dense_;
  bool uses_woodbury_;
};

}  // namespace gm
