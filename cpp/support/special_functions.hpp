// Vectorised special functions for the families.
#pragma once

#include "support/lanes.hpp"

namespace gm {

// Returns `a` in the lanes where condition > 0, and `b` in the others.
GM_INLINE Lanes select(const Lanes& condition, const Lanes& a, const Lanes& b) {
  Lanes out;
  _Pragma("GCC unroll 4") for (int i = 0; i < kRegisterCount; ++i) out.registers[i] =
      condition.registers[i] > 0.0 ? a.registers[i] : b.registers[i];
  return out;
}

GM_INLINE Lanes abs(const Lanes& x) { return max(x, -x); }

GM_INLINE bool is_any_positive(const Lanes& x) { return sum(select(x, 1.0, 0.0)) > 0; }

// Returns exp(min(x, 100)). The range reduction of `exp_nonpositive` is exact below the overflow threshold.
GM_INLINE Lanes exp_saturating(const Lanes& x) { return exp_nonpositive(min(x, 100.0)); }

// Returns Phi(-x) exp(x^2 / 2) for x >= 0, with a relative error below 4e-12. The coefficients are those of
// the Chebyshev interpolant of that function divided by t = 4 / (4 + x), in s = 2 t - 1.
GM_INLINE Lanes compute_scaled_normal_tail(const Lanes& x) {
  const Lanes t = 4.0 / (4.0 + x), s = 2.0 * t - 1.0, s2 = s * s, s4 = s2 * s2;
  const auto evaluate_cubic = [&](double a, double b, double c, double d)
                                  GM_ALWAYS_INLINE { return (a + s * b) + s2 * (c + s * d); };
  Lanes total = evaluate_cubic(1.2269524063412973e-08, 1.3039289115113206e-06, -2.0012748791486956e-08,
                               -1.3541921362048015e-07);
  total = s4 * total + evaluate_cubic(3.328402285074361e-05, 5.77095095302127e-05, -3.5575672718834994e-07,
                                      -8.64482714746373e-06);
  total = s4 * total + evaluate_cubic(0.01509914220329428, 0.0018850452616581137, -0.0008699105364819437,
                                      -0.0004076885802910546);
  total = s4 * total +
          evaluate_cubic(0.18882128260338396, 0.15197416049224857, 0.0967843502567016, 0.04663046458348969);
  return t * total;
}

inline constexpr double kInverseSqrt2Pi = 0.3989422804014327;

// A distribution function F(x) = exp(exponent) * factor, where `factor` is far from underflow.
struct DistributionValue {
  Lanes exponent, factor;
  Lanes slope, curvature;  // d log(F) / dx, and minus its derivative
};

GM_INLINE DistributionValue compute_logistic_cdf(const Lanes& x) {
  const Lanes odds = exp_nonpositive(-abs(x)), larger = 1.0 / (1.0 + odds), smaller = odds * larger;
  return {min(x, 0.0), larger, select(x, smaller, larger), smaller * larger};
}

GM_INLINE DistributionValue compute_normal_cdf(const Lanes& x) {
  const Lanes exponent = -0.5 * x * x, tail = compute_scaled_normal_tail(abs(x));
  const Lanes kernel = exp_nonpositive(exponent), factor = select(x, 1.0 - kernel * tail, tail);
  const Lanes slope = kInverseSqrt2Pi * select(x, kernel, 1.0) / factor;
  return {select(x, 0.0, exponent), factor, slope, slope * (x + slope)};
}

}  // namespace gm
