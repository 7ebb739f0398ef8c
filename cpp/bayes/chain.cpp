#include "bayes/chain.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gm {
namespace {

constexpr double kTargetAcceptance = 0.8;
constexpr double kMinPathLength = 1.2, kMaxPathLength = 3.2;  // in posterior SDs
constexpr double kStepJitter = 0.35;                          // relative half-width of the step size's range
constexpr int kGibbsInterval = 4;  // iterations; more frequent scans do not repay their cost
constexpr int kMaxLeapfrogSteps = 64;
constexpr double kMaxEnergyRange = 50;  // a trajectory that exceeds it is divergent

}  // namespace

Chain::Chain(const Posterior& posterior, Tuning tuning, RandomStream random, ExecutionContext& context)
    : posterior_(posterior),
      tuning_(std::move(tuning)),
      random_(random),
      evaluator_(posterior.likelihood.create_evaluator(&posterior.map, context, false)),
      gibbs_(posterior.likelihood, *evaluator_,
             posterior.likelihood.create_gibbs_steps(posterior.map, posterior.prior, posterior.conjugates)) {}

bool Chain::evaluate(Position& position) {
  const ParameterMap& map = posterior_.map;
  tuning_.ridge_transform.apply_forward(position.v, u_);
  const double log_jacobian = tuning_.variance_transform.apply_forward(u_);
  if (!map.evaluate(u_, point_) || !point_.phi.allFinite()) return false;
  const Evaluation& evaluation = evaluator_->evaluate(point_.phi, {});
  position.phi = point_.phi, phi_gradient_ = evaluation.gradient;
  position.phi_log_density =
      evaluation.loglik + posterior_.prior.compute_log_density(map.layout(), point_.phi, phi_gradient_);
  position.v_log_density = position.phi_log_density + point_.log_jacobian + log_jacobian;
  position.is_in_support = posterior_.prior.is_in_support(point_.phi, evaluation.class_sizes);
  map.backpropagate(point_, phi_gradient_, position.gradient, 1);
  tuning_.variance_transform.backpropagate(position.gradient);
  tuning_.ridge_transform.backpropagate(position.gradient);
  return std::isfinite(position.v_log_density) && position.gradient.allFinite();
}

bool Chain::evaluate_at(const Vector& phi, double margin, Position& position) {
  if (!phi.allFinite()) return false;
  u_ = posterior_.map.project(phi, Vector::Ones(phi.size()), margin);
  tuning_.variance_transform.apply_inverse(u_);
  tuning_.ridge_transform.apply_inverse(u_, position.v);
  return evaluate(position);
}

bool Chain::set_position(const Vector& phi, double margin) {
  if (!evaluate_at(phi, margin, proposal_)) return false;
  std::swap(current_, proposal_);
  return true;
}

// A chain outside the support of a truncated prior accepts every proposal until it has entered the support.
void Chain::accept_if_in_support() {
  if (proposal_.is_in_support || !current_.is_in_support) std::swap(current_, proposal_);
}

void Chain::disperse_position() {
  const int n = posterior_.map.size();
  for (double distance = 2; distance > 0.1; distance *= 0.8) {
    proposal_.v = current_.v + distance * (tuning_.metric_factor * random_.normal_vector(n));
    // For a normal posterior, the log-density would decrease by 2 n. A much larger decrease means that the
    // metric is invalid at this distance.
    if (evaluate(proposal_) && proposal_.is_in_support &&
        proposal_.v_log_density > current_.v_log_density - 4 * n - 10)
      return accept_if_in_support();
  }
}

Matrix Chain::compute_curvature() {
  constexpr double kStep = 1e-6;
  const int n = posterior_.map.size();
  Matrix derivatives = Matrix::Zero(n, n);
  for (int j = 0; j < n; ++j) {
    proposal_.v = current_.v, proposal_.v[j] += kStep;
    if (evaluate(proposal_)) derivatives.col(j) = (current_.gradient - proposal_.gradient) / kStep;
  }
  return 0.5 * (derivatives + derivatives.transpose());
}

void Chain::set_tuning(const Tuning& tuning) {
  Tuning previous = std::exchange(tuning_, tuning);
  tuning_.step_size = previous.step_size;
  Vector phi = current_.phi;
  tuning_.relabeler.make_canonical(phi);
  if (!set_position(phi, 0)) tuning_ = std::move(previous);
}

void Chain::run_iteration(double adaptation_rate) {
  const double acceptance = take_hamiltonian_step();
  if (adaptation_rate > 0)
    tuning_.step_size = std::clamp(
        tuning_.step_size * std::exp(adaptation_rate * (acceptance - kTargetAcceptance)), 1e-4, 1.5);
  if (++iteration_count_ % kGibbsInterval == 0) take_gibbs_step(iteration_count_ / kGibbsInterval % 2);
}

void Chain::run_gibbs_scans() {
  take_gibbs_step(true);
  take_gibbs_step(false);
}

// The Gibbs steps are symmetric in the classes, so their result may be relabelled.
void Chain::take_gibbs_step(bool uses_statistics) {
  Vector phi = current_.phi;
  if (!gibbs_.run_scan(uses_statistics, phi, random_)) return;
  tuning_.relabeler.make_canonical(phi);
  if (evaluate_at(phi, 0, proposal_)) accept_if_in_support();
}

// Returns the Metropolis acceptance probability. The metric is specific to the canonical labelling, so a
// trajectory that ends in another is rejected. The step size is jittered, so that some steps are short enough
// for regions of high curvature.
double Chain::take_hamiltonian_step() {
  const Matrix& metric_factor = tuning_.metric_factor;
  const double step_size = tuning_.step_size * random_.uniform(1 - kStepJitter, 1 + kStepJitter);
  const double length = random_.uniform(kMinPathLength, kMaxPathLength);
  const int leapfrog_count =
      std::clamp(static_cast<int>(std::lround(length / tuning_.step_size)), 1, kMaxLeapfrogSteps);
  momentum_ = random_.normal_vector(posterior_.map.size());
  const double initial_energy = 0.5 * momentum_.squaredNorm() - current_.v_log_density;
  double energy = initial_energy, min_energy = initial_energy, max_energy = initial_energy;
  proposal_.v = current_.v;
  metric_gradient_.noalias() = metric_factor.transpose() * current_.gradient;
  for (int leapfrog = 0; leapfrog < leapfrog_count; ++leapfrog) {
    momentum_ += 0.5 * step_size * metric_gradient_;
    proposal_.v.noalias() += step_size * (metric_factor * momentum_);
    if (!evaluate(proposal_)) return 0;
    metric_gradient_.noalias() = metric_factor.transpose() * proposal_.gradient;
    momentum_ += 0.5 * step_size * metric_gradient_;
    energy = 0.5 * momentum_.squaredNorm() - proposal_.v_log_density;
    min_energy = std::min(min_energy, energy), max_energy = std::max(max_energy, energy);
    if (max_energy - min_energy > kMaxEnergyRange) return 0;
  }
  const double acceptance = std::min(1.0, std::exp(initial_energy - energy));
  if (random_.uniform() < acceptance && tuning_.relabeler.is_canonical(proposal_.phi)) accept_if_in_support();
  return acceptance;
}

}  // namespace gm
