// One Markov chain. Each iteration is a Hamiltonian step in all parameters, with the classes and random
// effects integrated out. Some iterations add a Gibbs scan, if the likelihood offers one.
#pragma once

#include "bayes/gibbs.hpp"
#include "bayes/relabeler.hpp"
#include "bayes/ridge_transform.hpp"
#include "bayes/variance_transform.hpp"

namespace gm {

// The target distribution. Its members must outlive the chains.
struct Posterior {
  const Likelihood& likelihood;
  const ParameterMap& map;  // with Parameterization::kOpen
  const Prior& prior;
  const ConjugatePriors& conjugates;
};

// The state that the warm-up adapts. The chain moves in coordinates v, which `ridge_transform` and then
// `variance_transform` convert to u.
struct Tuning {
  VarianceTransform variance_transform;
  RidgeTransform ridge_transform;
  Relabeler relabeler;
  Matrix metric_factor;  // F, where F F' approximates the posterior covariance of v
  double step_size = 0.5;
};

class Chain {
 public:
  Chain(const Posterior& posterior, Tuning tuning, RandomStream random, ExecutionContext& context);
  Chain(const Chain&) = delete;

  // Moves to the nearest point that is `margin` inside the parameter space. Returns false if its density is
  // 0.
  bool set_position(const Vector& phi, double margin);
  // Moves by a random displacement of about two posterior standard deviations.
  void disperse_position();
  // Returns minus the Hessian of the log-posterior at the current position.
  Matrix compute_curvature();
  // Adopts a tuning, except for its step size, and relabels the classes accordingly.
  void set_tuning(const Tuning& tuning);

  // The log of the step size changes by `adaptation_rate` times the error in the acceptance probability.
  void run_iteration(double adaptation_rate);
  void run_gibbs_scans();

  const Vector& phi() const { return current_.phi; }
  double log_density() const { return current_.phi_log_density; }
  bool is_in_support() const { return current_.is_in_support; }
  const Tuning& tuning() const { return tuning_; }

 private:
  struct Position {
    Vector v, gradient, phi;
    double v_log_density = -kInfinity, phi_log_density = -kInfinity;
    bool is_in_support = false;
  };

  bool evaluate(Position& position);
  bool evaluate_at(const Vector& phi, double margin, Position& position);
  void accept_if_in_support();
  double take_hamiltonian_step();
  void take_gibbs_step(bool uses_statistics);

  const Posterior& posterior_;
  Tuning tuning_;
  RandomStream random_;
  std::unique_ptr<Evaluator> evaluator_;
  GibbsSampler gibbs_;
  Position current_, proposal_;
  long iteration_count_ = 0;
  ParameterMap::Point point_;
  Vector u_, phi_gradient_, momentum_, metric_gradient_;
};

}  // namespace gm
