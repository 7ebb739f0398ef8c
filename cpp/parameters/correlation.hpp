// The structures of a correlation matrix over occasions, and their parameters rho.
#pragma once

#include <algorithm>
#include <cmath>

#include "support/algebra.hpp"

namespace gm {

enum class CorrelationKind { kIndependent, kAr1, kCompoundSymmetry, kToeplitz, kUnstructured };

struct CorrelationStructure {
  CorrelationKind kind = CorrelationKind::kIndependent;
  int occasion_count = 0;  // 0 if the subjects have no common occasions

  bool is_independent() const { return kind == CorrelationKind::kIndependent; }
  bool is_autoregressive() const { return kind == CorrelationKind::kAr1; }
  bool is_compound_symmetric() const { return kind == CorrelationKind::kCompoundSymmetry; }
  // Whether the index of rho depends on the pair of occasions.
  bool requires_occasions() const {
    return kind == CorrelationKind::kToeplitz || kind == CorrelationKind::kUnstructured;
  }

  int parameter_count() const {
    if (!requires_occasions()) return is_independent() ? 0 : 1;
    return kind == CorrelationKind::kToeplitz ? occasion_count - 1 : packed_size(occasion_count - 1);
  }

  // Returns the index of rho for the distinct occasions s and t.
  int get_parameter_index(int s, int t) const {
    const int later = std::max(s, t), earlier = std::min(s, t);
    if (kind == CorrelationKind::kToeplitz) return later - earlier - 1;
    return kind == CorrelationKind::kUnstructured ? packed_index(later - 1, earlier) : 0;
  }

  // Returns the correlation of distinct occasions s and t, which are `lag` time units apart.
  double compute_correlation(const double* rho, int s, int t, double lag) const {
    if (is_independent()) return 0;
    return is_autoregressive() ? std::pow(rho[0], lag) : rho[get_parameter_index(s, t)];
  }

  // Whether the matrix over all occasions is positive definite, given that every |rho| < 1.
  bool is_positive_definite(const double* rho) const {
    const int n = occasion_count;
    if (n == 0 || is_independent() || is_autoregressive()) return true;
    if (is_compound_symmetric()) return *rho < 1 && 1 + (n - 1) * *rho > 0;
    Matrix correlation = Matrix::Identity(n, n);
    for (int s = 0; s < n; ++s)
      for (int t = 0; t < s; ++t) correlation(s, t) = rho[get_parameter_index(s, t)];
    return factorize_cholesky(correlation);
  }
};

}  // namespace gm
