// One factor of a subject's likelihood given the class: an outcome, or a sub-model such as missingness.
//
// To add a term, derive from `LikelihoodTerm` and `TermKernel` in one source file, and call `register_term`.
// missingness/term.cpp is a complete example.
#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "likelihood/likelihood.hpp"
#include "likelihood/partition.hpp"

namespace gm {

// The maximum number of slots that go through each stage of a pass together. Their computations are
// independent, so the processor pipelines them. Values by class and slot are stored as [class][kTileSize].
inline constexpr int kTileSize = 16;

// Consecutive slots of one batch.
struct Tile {
  int batch_index;
  int first_depth;  // the index of the first slot within the batch
  int first_slot;   // its index within the partition
  int size;
};

// The coefficients of the derivatives of the slots `begin` to `end` of a tile. They include the sampling
// weights.
struct TileWeights {
  int begin, end;
  const Lanes* posterior;     // [class][kTileSize]: of d log(density)
  const Lanes* class_totals;  // [class]: the sums of `posterior` from `begin` to `end`
  const Lanes*
      inclusion;  // [class][kTileSize]: of -d log(inclusion probability); only if a term is truncated
};

// The sums of `Evaluation`, by lane. A lane receives only the contributions of its own subjects, from which
// the pass obtains the per-subject scores.
struct LaneSums {
  std::vector<Lanes> gradient, counts;  // indexed like phi
  std::vector<Lanes> information;       // [class][packed index]
};

// Evaluates a term, one tile per call. It owns scratch memory, so each thread has its own instance.
class TermKernel {
 public:
  virtual ~TermKernel() = default;
  // Called before the first tile of each chunk. The arguments remain valid until its last tile.
  virtual void set_parameters(const Vector& phi, const EvaluationRequest& request) = 0;
  // Adds log f(data | class) to log_density[class][kTileSize].
  virtual void add_log_density(const Tile& tile, Lanes* log_density) = 0;
  // Multiplies probability[class][kTileSize] by P(the subject is in the sample | class). See `is_truncated`.
  virtual void multiply_inclusion_probability(const Tile&, Lanes* /*probability*/) {}
  // Adds the weighted derivatives to `sums`. Follows `add_log_density` for the same tile.
  virtual void add_gradient(const Tile& tile, const TileWeights& weights, LaneSums& sums) = 0;
  // Writes the term's columns of `EvaluationRequest::effects`. Follows `add_log_density` for the same tile.
  virtual void write_effects(const Tile&) {}
};

class Pass;

// A kernel that calls `Pass::process_batch` itself, so that its stages are inlined into the pass and can keep
// state for a whole batch.
class FusedKernel {
 public:
  virtual ~FusedKernel() = default;
  virtual void process_batches(int begin, int end, const Vector& phi, const EvaluationRequest& request,
                               Pass& pass) = 0;
  // Whether the gradient of this entry of phi is always attributed to a tied entry.
  virtual bool has_zero_gradient(int /*entry*/) const { return false; }
};

using PartitionPointer = std::shared_ptr<SubjectPartition>;

// The packed data of a term. It is immutable, and independent of the class count and the constraints.
class LikelihoodTerm {
 public:
  explicit LikelihoodTerm(PartitionPointer partition) : partition_(std::move(partition)) {}
  virtual ~LikelihoodTerm() = default;

  // The partition that the term was given, or the one into which it regrouped the subjects. A term that
  // regroups them must be created first, and its partition given to the others.
  const PartitionPointer& partition() const { return partition_; }
  // The number of repeated outcome measurements.
  virtual double observation_count() const { return 0; }
  // Whether the term's data determine if a subject is in the sample. The likelihood is then conditional on
  // inclusion.
  virtual bool is_truncated() const { return false; }

  // A term overrides one of these two. At most one term of a likelihood may have a fused kernel.
  virtual std::unique_ptr<TermKernel> create_kernel(const TermLayout&) const { return nullptr; }
  virtual std::unique_ptr<FusedKernel> create_fused_kernel(const TermLayout&, const ParameterMap*) const {
    return nullptr;
  }

  // Optional; see `Likelihood`.
  virtual std::unique_ptr<MStep> create_m_step(const TermLayout&, const ParameterMap&) const {
    return nullptr;
  }
  virtual std::unique_ptr<CollapseCheck> create_collapse_check(const TermLayout&, const ParameterMap&,
                                                               const Vector& /*pooled*/) const {
    return nullptr;
  }
  virtual GibbsSteps create_gibbs_steps(const TermLayout&, const ParameterMap&, const Prior&,
                                        const ConjugatePriors&) const {
    return {};
  }

 protected:
  PartitionPointer partition_;
};

// The arguments of a term's constructor. The arrays are row-major, and valid only during construction.
struct TermInput {
  struct Array {
    const void* data;
    std::int64_t size;
    bool is_integer;  // std::int64_t if true, and otherwise double
  };

  PartitionPointer partition;
  std::map<std::string, Array> arrays;
  std::map<std::string, int> options;

  // Returns null if the array is absent. Throws if its type or size differs.
  template <class T = double>
  const T* find_array(const std::string& name, std::int64_t size) const {
    const auto array = arrays.find(name);
    if (array == arrays.end()) return nullptr;
    if (array->second.size != size || array->second.is_integer != std::is_integral_v<T>)
      throw std::invalid_argument("array " + name + " has an unexpected type or size");
    return static_cast<const T*>(array->second.data);
  }

  // Like `find_array`, but throws if the array is absent.
  template <class T = double>
  const T* get_array(const std::string& name, std::int64_t size) const {
    if (!arrays.contains(name)) throw std::invalid_argument("array " + name + " is required");
    return find_array<T>(name, size);
  }
};

using TermFactory = std::shared_ptr<LikelihoodTerm> (*)(const TermInput&, ExecutionContext&);

inline std::map<std::string, TermFactory>& get_term_registry() {
  static std::map<std::string, TermFactory> registry;
  return registry;
}

// Makes Term(input, context) available to Python under `name`. Call it in the initialiser of a static
// variable.
template <class Term>
bool register_term(const std::string& name) {
  const TermFactory factory = [](const TermInput& input,
                                 ExecutionContext& context) -> std::shared_ptr<LikelihoodTerm> {
    return std::make_shared<Term>(input, context);
  };
  return get_term_registry().emplace(name, factory).second;
}

}  // namespace gm
