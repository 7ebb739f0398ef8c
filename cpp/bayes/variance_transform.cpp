#include "bayes/variance_transform.hpp"

#include <algorithm>
#include <cmath>

namespace gm {
namespace {

constexpr double kSoftplusThresholds[] = {2, 1, 0.5, 0.25};  // as multiples of the typical variance
constexpr double kScalingThresholds[] = {0.1, 0.4, 1.6};

double compute_log_sd(const Vector& x) { return 0.5 * std::log((x.array() - x.mean()).square().mean()); }

double invert_softplus(double x) { return x + std::log(-std::expm1(-x)); }

// Returns the mean log-density of u under a normal distribution fitted to softplus^-1(variance / threshold).
double compute_normal_loglik(const Vector& variances, double threshold) {
  Vector t(variances.size());
  double log_slopes = 0;
  for (int i = 0; i < t.size(); ++i) {
    const double x = variances[i] / threshold, log_sigmoid = std::log(-std::expm1(-x));
    t[i] = x + log_sigmoid, log_slopes += std::log(2 * x) - log_sigmoid;
  }
  return log_slopes / t.size() - compute_log_sd(t);
}

}  // namespace

VarianceTransform::VarianceTransform(const ParameterMap& map) {
  const ParameterLayout& layout = map.layout();
  std::vector<bool> is_in_covariance(layout.size() + layout.class_count(), false);
  for (int entry = 0; entry < layout.size(); ++entry)
    if (const int group = map.constraints().group[entry]; group >= 0)
      is_in_covariance[group] = layout.get_block(entry).domain == Domain::kCovariance;
  const auto& coordinates = map.coordinates();
  const auto is_off_diagonal = [&](int j) {
    return coordinates[j].link == ParameterMap::Link::kIdentity && is_in_covariance[coordinates[j].group];
  };
  for (int j = 0; j < map.size(); ++j) {
    if (coordinates[j].link != ParameterMap::Link::kExpSquare) continue;
    variances_.push_back(j);
    for (int element = j - 1; element >= 0 && is_off_diagonal(element); --element)
      off_diagonals_.emplace_back(element, j);
  }
}

double VarianceTransform::RowScaling::compute_factor(double variance) const {
  return std::sqrt(variance * (typical + threshold) / (typical * (variance + threshold)));
}

double VarianceTransform::apply_forward(Vector& point) {
  double log_jacobian = 0;
  for (SoftplusMap& softplus_map : softplus_maps_) {
    const double t = softplus_map.rate * point[softplus_map.coordinate],
                 exp_minus_abs = std::exp(-std::abs(t));
    const double softplus = std::max(t, 0.0) + std::log1p(exp_minus_abs),
                 sigmoid = (t > 0 ? 1 : exp_minus_abs) / (1 + exp_minus_abs);
    point[softplus_map.coordinate] = 0.5 * std::log(softplus_map.threshold * softplus);
    softplus_map.slope = 0.5 * softplus_map.rate * sigmoid / softplus;
    softplus_map.jacobian_slope = softplus_map.rate * (1 - sigmoid) - 2 * softplus_map.slope;
    log_jacobian += std::log(softplus_map.slope);
  }
  for (RowScaling& scaling : row_scalings_) {
    const double variance = std::exp(2 * point[scaling.pivot]);
    scaling.factor = scaling.compute_factor(variance),
    scaling.log_factor_slope = scaling.threshold / (variance + scaling.threshold);
    scaling.value = point[scaling.element] *= scaling.factor;
    log_jacobian += std::log(scaling.factor);
  }
  return log_jacobian;
}

void VarianceTransform::apply_inverse(Eigen::Ref<Vector> point) const {
  for (const RowScaling& scaling : row_scalings_)
    point[scaling.element] /= scaling.compute_factor(std::exp(2 * point[scaling.pivot]));
  for (const SoftplusMap& softplus_map : softplus_maps_)
    point[softplus_map.coordinate] =
        invert_softplus(std::exp(2 * point[softplus_map.coordinate]) / softplus_map.threshold) /
        softplus_map.rate;
}

void VarianceTransform::backpropagate(Vector& gradient) const {
  for (const RowScaling& scaling : row_scalings_) {
    gradient[scaling.pivot] += (gradient[scaling.element] * scaling.value + 1) * scaling.log_factor_slope;
    gradient[scaling.element] *= scaling.factor;
  }
  for (const SoftplusMap& softplus_map : softplus_maps_)
    gradient[softplus_map.coordinate] =
        gradient[softplus_map.coordinate] * softplus_map.slope + softplus_map.jacobian_slope;
}

// The rate makes the derivative 1 at the typical variance, so that the previous metric keeps its scale.
void VarianceTransform::fit_softplus_maps(const Matrix& draws) {
  softplus_maps_.clear();
  for (const int j : variances_) {
    const double typical = std::exp(2 * draws.row(j).mean());
    const Vector variances = (2 * draws.row(j)).unaryExpr([](double x) { return std::exp(x); });
    double best = -compute_log_sd(draws.row(j)), chosen = 0;
    for (const double threshold : kSoftplusThresholds)
      if (const double loglik = compute_normal_loglik(variances, threshold * typical); loglik > best)
        best = loglik, chosen = threshold;
    if (chosen > 0) softplus_maps_.push_back({j, chosen * typical, -2 / (chosen * std::expm1(-1 / chosen))});
  }
}

void VarianceTransform::fit_row_scalings(const Matrix& draws) {
  row_scalings_.clear();
  for (const auto& [element, pivot] : off_diagonals_) {
    const double typical = std::exp(2 * draws.row(pivot).mean());
    double best = -compute_log_sd(draws.row(element)), chosen = 0;
    for (const double threshold : kScalingThresholds) {
      const RowScaling scaling{element, pivot, threshold * typical, typical};
      Vector scaled = draws.row(element);
      double loglik = 0;
      for (int i = 0; i < scaled.size(); ++i) {
        const double factor = scaling.compute_factor(std::exp(2 * draws(pivot, i)));
        scaled[i] /= factor, loglik -= std::log(factor) / scaled.size();
      }
      if ((loglik -= compute_log_sd(scaled)) > best) best = loglik, chosen = scaling.threshold;
    }
    if (chosen > 0) row_scalings_.push_back({element, pivot, chosen, typical});
  }
}

}  // namespace gm
