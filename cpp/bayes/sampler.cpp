#include "bayes/sampler.hpp"

#include <algorithm>
#include <cmath>

namespace gm {
namespace {

constexpr double kStartMargin = 0.02;  // a maximum of the likelihood may lie on the boundary
constexpr int kInitialGibbsScans = 3;
constexpr double kWindowFractions[] = {0.15, 0.25,
                                       0.45};  // of the warm-up; the remainder adapts only the step size
constexpr int kMinWindowLength = 5;

// Away from a mode the curvature may be negative or 0. It is bounded below by 1, since no prior is much wider
// than that in internal units.
Matrix compute_initial_metric(const Matrix& curvature) {
  const EigenDecomposition decomposition(curvature);
  return decomposition.vectors *
         decomposition.values.cwiseAbs().cwiseMax(1.0).cwiseSqrt().cwiseInverse().asDiagonal();
}

// Returns the Cholesky factor of the covariance of `deviations`, shrunk towards the previous metric.
Matrix update_metric(const Matrix& metric_factor, const Matrix& deviations) {
  const double prior_draw_count = 0.5 * static_cast<double>(metric_factor.rows()) + 5;
  Matrix covariance = deviations.lazyProduct(deviations.transpose());
  covariance += prior_draw_count * metric_factor.lazyProduct(metric_factor.transpose());
  covariance /= prior_draw_count + static_cast<double>(deviations.cols());
  if (!factorize_cholesky(covariance)) return metric_factor;
  return covariance.triangularView<Eigen::Lower>();
}

}  // namespace

void Sampler::for_each_chain(const std::function<void(Chain&, int)>& task) {
  context_.parallel_for(static_cast<int>(chains_.size()), [&](int c, int) { task(*chains_[c], c); });
}

bool Sampler::add_chain(const Vector& phi, const Tuning& tuning, double margin) {
  chains_.push_back(
      std::make_unique<Chain>(posterior_, tuning, RandomStream(seed_, chains_.size()), context_));
  return chains_.back()->set_position(phi, margin);
}

bool Sampler::start_chains(const std::vector<Vector>& starts, const ClassSets& sets, bool is_dispersed) {
  const Tuning untuned{VarianceTransform(posterior_.map),
                       RidgeTransform(posterior_.map),
                       Relabeler(posterior_.map.layout(), sets),
                       {}};
  for (const Vector& phi : starts)
    if (!add_chain(phi, untuned, kStartMargin)) return false;
  for_each_chain([&](Chain& chain, int) {
    for (int iteration = 0; iteration < kInitialGibbsScans; ++iteration) chain.run_gibbs_scans();
    Tuning tuning = untuned;
    tuning.metric_factor = compute_initial_metric(chain.compute_curvature());
    chain.set_tuning(tuning);
    if (is_dispersed) chain.disperse_position();
    chain.run_gibbs_scans();
  });
  return true;
}

Draws Sampler::run_iterations(int iteration_count, bool is_adapting, bool always_gibbs) {
  const Eigen::Index count = iteration_count * std::ssize(chains_);
  Draws draws{Matrix(posterior_.map.layout().size(), count), Vector(count)};
  for_each_chain([&](Chain& chain, int c) {
    for (int iteration = 0; iteration < iteration_count; ++iteration) {
      chain.run_iteration(is_adapting ? 3.0 / (iteration + 4) : 0);
      if (always_gibbs) chain.run_gibbs_scans();
      const Eigen::Index column = Eigen::Index{c} * iteration_count + iteration;
      draws.phi.col(column) = chain.phi(), draws.log_density[column] = chain.log_density();
      context_.add_completed_work();
    }
  });
  return draws;
}

void Sampler::warm_up(int iteration_count) {
  int remaining = iteration_count;
  for (const double fraction : kWindowFractions) {
    const int window = static_cast<int>(fraction * iteration_count);
    if (window < kMinWindowLength) continue;
    Draws draws = run_iterations(window, true, remaining == iteration_count);
    update_tuning(draws.phi);
    remaining -= window;
  }
  run_iterations(remaining, true, false);
}

// Each chain is centred on its own mean, so that chains in different modes do not inflate the metric.
void Sampler::update_tuning(Matrix& draws) {
  const ParameterMap& map = posterior_.map;
  const int count = static_cast<int>(draws.cols()), chain_length = count / static_cast<int>(chains_.size());
  Tuning tuning = chains_[0]->tuning();
  tuning.relabeler.fit_to_draws(draws, chain_length);
  Matrix points(map.size(), count);
  for (int i = 0; i < count; ++i) points.col(i) = map.project(draws.col(i), Vector::Ones(draws.rows()), 0);
  tuning.variance_transform.fit_to_draws(points);
  for (auto point : points.colwise()) tuning.variance_transform.apply_inverse(point);
  tuning.ridge_transform.fit_to_draws(points);
  Vector v;
  for (auto point : points.colwise()) tuning.ridge_transform.apply_inverse(point, v), point = v;
  for (int first = 0; first < count; first += chain_length)
    for (auto row : points.middleCols(first, chain_length).rowwise()) row.array() -= row.mean();
  tuning.metric_factor = update_metric(tuning.metric_factor, points);
  for_each_chain([&](Chain& chain, int) { chain.set_tuning(tuning); });
}

std::vector<ChainState> Sampler::get_states() const {
  std::vector<ChainState> result;
  for (const auto& chain : chains_) result.push_back({chain->phi(), chain->tuning()});
  return result;
}

bool Sampler::is_in_support() const {
  return std::ranges::all_of(chains_, [](const auto& chain) { return chain->is_in_support(); });
}

SubjectMeans compute_subject_means(const Likelihood& likelihood, const ParameterMap& map,
                                   const Eigen::Ref<const Matrix>& draws, ExecutionContext& context) {
  const int q = map.layout().effect_count(), class_count = map.layout().class_count();
  SubjectMeans means{RowMatrix::Zero(likelihood.subject_count(), class_count),
                     RowMatrix::Zero(likelihood.subject_count(), class_count * q)};
  RowMatrix w = means.probabilities, b = means.effects;
  const auto evaluator = likelihood.create_evaluator(&map, context, true);
  for (const auto phi : draws.colwise()) {
    evaluator->evaluate(phi, {.gradient = false, .posterior = w.data(), .effects = q ? b.data() : nullptr});
    w.array() += 1e-100;  // a class with probability 0 gets the unweighted mean
    means.probabilities += w;
    for (Eigen::Index index = 0; index < w.size(); ++index)
      for (int a = 0; a < q; ++a)
        means.effects.data()[index * q + a] += w.data()[index] * b.data()[index * q + a];
  }
  for (Eigen::Index index = 0; index < b.size(); ++index)
    means.effects.data()[index] /= means.probabilities.data()[index / q];
  means.probabilities /= static_cast<double>(draws.cols());
  return means;
}

Matrix compute_subject_logliks(const Likelihood& likelihood, const ParameterMap& map,
                               const Eigen::Ref<const Matrix>& draws, ExecutionContext& context) {
  Matrix logliks(likelihood.subject_count(), draws.cols());
  const auto evaluator = likelihood.create_evaluator(&map, context, true);
  for (int i = 0; i < draws.cols(); ++i)
    evaluator->evaluate(draws.col(i), {.gradient = false, .loglik = logliks.col(i).data()});
  return logliks;
}

}  // namespace gm
