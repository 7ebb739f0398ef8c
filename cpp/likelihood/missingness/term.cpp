// Class-dependent missingness. Each class has m event probabilities p, and a subject's log-density is sum
// over j of events[j] log(p[j]) + non_events[j] log(1 - p[j]).
//
// A subject without any visit is not in the data, so the term is truncated if the model allows such subjects.
#include <algorithm>
#include <cmath>

#include "likelihood/term.hpp"

namespace gm {
namespace {

// Every vector of counts has m events followed by m non-events.
struct MissingnessData {
  int probability_count;
  std::vector<Lanes> counts;  // [slot][2 m]
  Vector unobserved_counts;   // of a subject without any visit; all 0 if that is impossible
};

class MissingnessKernel : public TermKernel {
 public:
  MissingnessKernel(const MissingnessData& data, const TermLayout& term)
      : data_(data),
        m_(data.probability_count),
        class_count_(term.layout.class_count()),
        width_(term.layout.width()),
        offset_(term.get_offset(Role::kAuxiliary, m_)),
        is_truncated_(data.unobserved_counts.any()),
        log_probabilities_(2 * m_, class_count_),
        derivatives_(2 * m_, class_count_),
        unobserved_probabilities_(Vector::Zero(class_count_)) {}

  void set_parameters(const Vector& phi, const EvaluationRequest&) override {
    for (int k = 0; k < class_count_; ++k) {
      for (int j = 0; j < m_; ++j) {
        const double p = std::clamp(phi[k * width_ + offset_ + j], 1e-13, 1 - 1e-13);
        log_probabilities_(j, k) = std::log(p), log_probabilities_(m_ + j, k) = std::log1p(-p);
        derivatives_(j, k) = 1 / p, derivatives_(m_ + j, k) = -1 / (1 - p);
      }
      if (is_truncated_)
        unobserved_probabilities_[k] = std::exp(log_probabilities_.col(k).dot(data_.unobserved_counts));
    }
  }

  void add_log_density(const Tile& tile, Lanes* log_density) override {
    for (int k = 0; k < class_count_; ++k)
      for (int i = 0; i < tile.size; ++i) {
        const Lanes* counts = get_counts(tile, i);
        Lanes total = log_density[k * kTileSize + i];
        for (int j = 0; j < 2 * m_; ++j) total += counts[j] * log_probabilities_(j, k);
        log_density[k * kTileSize + i] = total;
      }
  }

  void multiply_inclusion_probability(const Tile& tile, Lanes* probability) override {
    for (int k = 0; k < class_count_; ++k)
      for (int i = 0; i < tile.size; ++i) probability[k * kTileSize + i] *= 1 - unobserved_probabilities_[k];
  }

  // Truncation contributes as the expected number of unobserved subjects, each with `unobserved_counts`.
  void add_gradient(const Tile& tile, const TileWeights& weights, LaneSums& sums) override {
    for (int k = 0; k < class_count_; ++k) {
      Lanes unobserved = 0.0;
      for (int i = weights.begin; is_truncated_ && i < weights.end; ++i)
        unobserved += weights.inclusion[k * kTileSize + i];
      unobserved *= unobserved_probabilities_[k] / (1 - unobserved_probabilities_[k]);
      for (int j = 0; j < 2 * m_; ++j) {
        Lanes count = unobserved * data_.unobserved_counts[j];
        for (int i = weights.begin; i < weights.end; ++i)
          count += weights.posterior[k * kTileSize + i] * get_counts(tile, i)[j];
        const int entry = k * width_ + offset_ + (j < m_ ? j : j - m_);
        sums.gradient[entry] += count * derivatives_(j, k), sums.counts[entry] += count;
      }
    }
  }

 private:
  const Lanes* get_counts(const Tile& tile, int i) const {
    return &data_.counts[std::size_t{2} * m_ * (tile.first_slot + i)];
  }

  const MissingnessData& data_;
  const int m_, class_count_, width_, offset_;
  const bool is_truncated_;
  Matrix log_probabilities_, derivatives_;  // (2 m, class): log(p) and log(1 - p), and their derivatives in p
  Vector unobserved_probabilities_;         // P(no visit | class)
};

// Sets each probability to expected events / expected trials, which equals p + p (1 - p) gradient / trials.
class MissingnessMStep : public MStep {
 public:
  explicit MissingnessMStep(const TermLayout& term) : term_(term) {}

  void update_parameters(const Evaluation& evaluation, Vector& phi, bool) override {
    for (int entry = 0; entry < phi.size(); ++entry)
      if (term_.contains(entry))
        phi[entry] +=
            phi[entry] * (1 - phi[entry]) * evaluation.gradient[entry] / (evaluation.counts[entry] + 1e-6);
  }

 private:
  TermLayout term_;
};

class MissingnessTerm : public LikelihoodTerm {
 public:
  // Arrays: "counts" (subject, 2 m) and "unobserved_counts" (2 m). Option: "probability_count", which is m.
  MissingnessTerm(const TermInput& input, ExecutionContext&) : LikelihoodTerm(input.partition) {
    const int m = input.options.at("probability_count");
    const double* counts = input.get_array("counts", std::int64_t{2} * m * partition_->source_count());
    data_ = {m, partition_->pack_values(counts, 2 * m),
             Eigen::Map<const Vector>(input.get_array("unobserved_counts", 2 * m), 2 * m)};
  }

  bool is_truncated() const override { return data_.unobserved_counts.any(); }

  std::unique_ptr<TermKernel> create_kernel(const TermLayout& term) const override {
    return std::make_unique<MissingnessKernel>(data_, term);
  }

  std::unique_ptr<MStep> create_m_step(const TermLayout& term, const ParameterMap&) const override {
    return std::make_unique<MissingnessMStep>(term);
  }

 private:
  MissingnessData data_;
};

[[maybe_unused]] const bool kIsMissingnessRegistered = register_term<MissingnessTerm>("missingness");

}  // namespace
}  // namespace gm
