// The multistart search for the highest proper maximum of a likelihood.
#pragma once

#include <cstdint>
#include <vector>

#include "ml/degeneracy.hpp"
#include "ml/newton.hpp"
#include "ml/starts.hpp"

namespace gm {

struct SearchProblem {
  const Likelihood& likelihood;
  const Likelihood&
      screening_likelihood;         // on which the starts run: `likelihood` itself, or that of a subsample
  const ParameterMap& map;          // the parameter space
  const ParameterMap& bounded_map;  // the same constraints with nonnegative variances, for starts and EM
  Vector initial_phi;               // approximate parameters, from which the pooled fit starts
  bool is_latent = true;            // false if there is one class, or every class is known
};

struct SearchSettings {
  int start_count = 100;      // per round, including the given starts
  int max_start_count = 100;  // rounds continue until the stopping rule holds, up to this total
  std::uint64_t seed = 0;
  bool verifies_best = true;  // if false, the best maximum gets no Newton steps and no curvature
};

enum class StartStatus {
  kReachedMaximum,
  kDropped,     // after its first iterations, because its log-likelihood was low
  kDegenerate,  // before it converged
  kFailed,      // the likelihood was undefined
};

struct StartRecord {
  StartKind kind;
  StartStatus status = StartStatus::kDropped;
  DegeneracyResult degeneracy;
  int maximum_index = -1;
  double loglik = -kInfinity;  // at its last iteration, on the screening data
};

struct LocalMaximum {
  OptimizerState state;
  Vector phi;
  DegeneracyResult degeneracy;
  int start_count = 0;  // the starts that reached it, excluding those derived from it
  bool is_stationary = false;
  bool is_screening_only = false;  // it was maximised only on the screening data
};

struct SearchResult {
  std::vector<StartRecord> starts;
  std::vector<LocalMaximum> maxima;  // the proper ones first, then by descending log-likelihood
  Curvature curvature;               // at the first, if it is proper
  Vector collapsed_phi;              // natural parameters of the highest start that collapsed, if any did
  long pass_count = 0;
};

struct SearchAssessment {
  int rare_count = 0;        // maxima near the best log-likelihood that few starts reached
  bool is_complete = false;  // the stopping rule holds
};

// Applies the stopping rule to the proper maxima, given by descending log-likelihood, after `start_count`
// starts. `replication_counts` holds the number of starts that reached each maximum.
SearchAssessment assess_search(const std::vector<double>& logliks, const std::vector<int>& replication_counts,
                               int start_count, bool is_latent);

// `given_starts` are values of phi, which are always run to convergence.
SearchResult search_maximum(const SearchProblem& problem, const SearchSettings& settings,
                            const std::vector<Vector>& given_starts, ExecutionContext& context);

}  // namespace gm
