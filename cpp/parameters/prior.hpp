// The prior: a product of densities of linear functions of phi. It is a density with respect to the
// parameters that the constraints leave free, with class membership on the logit scale.
#pragma once

#include <vector>

#include "parameters/parameter_block.hpp"

namespace gm {

// offset + sum of weight * phi[entry].
struct LinearForm {
  std::vector<int> entries;
  std::vector<double> weights;
  double offset = 0;

  double operator()(const Vector& phi) const {
    double total = offset;
    for (std::size_t i = 0; i < entries.size(); ++i) total += weights[i] * phi[entries[i]];
    return total;
  }
  void add_gradient(double derivative, Vector& gradient) const {
    for (std::size_t i = 0; i < entries.size(); ++i) gradient[entries[i]] += derivative * weights[i];
  }
};

enum class PriorFamily {
  kNormal,        // standard
  kInverseGamma,  // x^-(shape + 1) exp(-scale / x)
  kHalfT,         // of the square root of x, with `shape` degrees of freedom
};

struct ScalarPrior {
  PriorFamily family;
  LinearForm form;
  double shape, scale;
};

// Inverse-Wishart(df, scale). If `sd_scales` is given instead of `scale`, it is Huang and Wand's mixture of
// inverse-Wisharts, in which standard deviation j is half-t with df degrees of freedom and scale
// sd_scales[j].
struct InverseWishart {
  double df;
  Matrix scale;
  Vector sd_scales;
};

struct MatrixPrior {
  int size;
  std::vector<LinearForm> elements;  // packed
  InverseWishart distribution;
};

struct Prior {
  std::vector<ScalarPrior> scalars;
  std::vector<MatrixPrior> matrices;
  Vector concentration;  // Dirichlet, on the shares that the membership intercepts give; may be empty

  // The prior is truncated where an order constraint is negative or an expected class size is below
  // `min_class_size`.
  std::vector<LinearForm> order_constraints;
  double min_class_size = 0;

  // Returns the log-density up to a constant, ignoring truncation, and adds its gradient to `gradient`.
  double compute_log_density(const ParameterLayout& layout, const Vector& phi, Vector& gradient) const;
  bool is_in_support(const Vector& phi, const Vector& class_sizes) const;
};

// The prior of a covariance matrix that one or more classes share.
struct ConjugateCovariance {
  InverseWishart distribution;
  int size;
  std::vector<std::vector<int>> entries;  // for each of those classes: the packed matrix's entries in phi
};

// The prior of a variance at `entries` of phi: inverse-gamma(shape, scale), multiplied by a half-t(df,
// sd_scale) for its square root if df > 0.
struct ConjugateVariance {
  double shape, scale, df, sd_scale;
  std::vector<int> entries;
};

// The factors of a `Prior` that have a conjugate form. A term may use them for Gibbs steps.
struct ConjugatePriors {
  bool shares = false;  // whether the class shares are free and have the Dirichlet prior
  std::vector<ConjugateCovariance> covariances;
  std::vector<ConjugateVariance> variances;
};

}  // namespace gm
