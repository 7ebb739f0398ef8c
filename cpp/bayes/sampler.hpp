// Several chains in parallel. They share one tuning during the warm-up, and are independent afterwards.
#pragma once

#include <memory>
#include <vector>

#include "bayes/chain.hpp"

namespace gm {

// The state from which a chain can be resumed.
struct ChainState {
  Vector phi;
  Tuning tuning;
};

// One column per draw, ordered by chain and then by iteration.
struct Draws {
  Matrix phi;
  Vector log_density;
};

class Sampler {
 public:
  Sampler(const Posterior& posterior, std::uint64_t seed, ExecutionContext& context)
      : posterior_(posterior), seed_(seed), context_(context) {}

  // Adds one chain near each start. Returns false if the density at some start is 0.
  bool start_chains(const std::vector<Vector>& starts, const ClassSets& sets, bool is_dispersed);
  // Adds a chain that continues from `state`.
  bool resume_chain(const ChainState& state) { return add_chain(state.phi, state.tuning, 0); }

  void warm_up(int iteration_count);
  // If `always_gibbs`, every iteration includes both Gibbs scans.
  Draws run_iterations(int iteration_count, bool always_gibbs) {
    return run_iterations(iteration_count, false, always_gibbs);
  }

  std::vector<ChainState> get_states() const;
  // Whether every chain is in the support of the prior.
  bool is_in_support() const;

 private:
  bool add_chain(const Vector& phi, const Tuning& tuning, double margin);
  Draws run_iterations(int iteration_count, bool is_adapting, bool always_gibbs);
  void update_tuning(Matrix& draws);
  void for_each_chain(const std::function<void(Chain&, int)>& task);

  const Posterior& posterior_;
  std::uint64_t seed_;
  ExecutionContext& context_;
  std::vector<std::unique_ptr<Chain>> chains_;
};

// Posterior means of each subject's class probabilities, and of its random effects given the class. The draws
// are columns.
struct SubjectMeans {
  RowMatrix probabilities, effects;
};
SubjectMeans compute_subject_means(const Likelihood& likelihood, const ParameterMap& map,
                                   const Eigen::Ref<const Matrix>& draws, ExecutionContext& context);

// Returns the log-likelihoods as a matrix (subject, draw).
Matrix compute_subject_logliks(const Likelihood& likelihood, const ParameterMap& map,
                               const Eigen::Ref<const Matrix>& draws, ExecutionContext& context);

}  // namespace gm
