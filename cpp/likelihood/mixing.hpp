// The mixing model: multinomial-logit class membership, known classes, sampling weights and Bayes's rule.
#pragma once

#include <algorithm>

#include "likelihood/term.hpp"

namespace gm {

// It is a term because it has data, a parameter block and closed-form steps. `Pass` evaluates it through
// `MixingKernel`.
class MixingModel : public LikelihoodTerm {
 public:
  // Optional arrays, by subject: "predictors", "weights", and "known_classes" (-1 if unknown). Option:
  // "predictor_count", which includes the intercept.
  MixingModel(const TermInput& input, ExecutionContext&);

  Matrix compute_predictor_moments() const;
  std::unique_ptr<MStep> create_m_step(const TermLayout& term, const ParameterMap&) const override;
  GibbsSteps create_gibbs_steps(const TermLayout& term, const ParameterMap&, const Prior& prior,
                                const ConjugatePriors& conjugates) const override;

  int predictor_count;
  bool is_weighted;
  std::vector<Lanes> weights;        // [slot]; 0 in unused lanes
  std::vector<Lanes> predictors;     // [slot][predictor]; empty if there is only an intercept
  std::vector<Lanes> known_classes;  // [slot]; empty if none is known
};

class MixingKernel {
 public:
  // If `is_truncated`, each likelihood is divided by sum over k of prior[k] * inclusion[k].
  MixingKernel(const MixingModel& model, const ParameterLayout& layout, bool is_truncated)
      : inclusion(layout.class_count() * kTileSize),
        weights_(model.weights.data()),
        predictors_(model.predictors.empty() ? nullptr : model.predictors.data()),
        known_classes_(model.known_classes.empty() ? nullptr : model.known_classes.data()),
        class_count_(layout.class_count()),
        width_(layout.width()),
        offset_(layout.membership().offset),
        predictor_count_(model.predictor_count),
        is_truncated_(is_truncated),
        varies_by_subject_(predictors_ || known_classes_ || is_truncated),
        prior_(class_count_ * kTileSize),
        log_prior_(class_count_) {}

  void set_parameters(const Vector& phi) {
    logits_ = phi.data() + offset_;
    for (int k = 0; k < class_count_; ++k) log_prior_[k] = logits_[k * width_];
    normalize_priors(0);
  }

  // Replaces the sampling weights [slot] in the gradient.
  void set_weights(const Lanes* weights) { weights_ = weights; }

  // Adds log P(class) to the log-densities w[class][kTileSize]. It is an alternative to `compute_posterior`.
  void add_log_priors(int first_slot, int size, Lanes* w) {
    for (int i = 0; i < size; ++i) {
      if (varies_by_subject_) add_subject_priors(first_slot + i, i, w + i);
      for (int k = 0; k < class_count_; ++k) w[k * kTileSize + i] += log_prior_[k];
    }
  }

  // Converts the log-densities w[class][kTileSize] to posterior probabilities, in place.
  GM_INLINE void compute_posterior(int first_slot, int size, Lanes* __restrict w) {
    const int class_count = class_count_;
    for (int i = 0; varies_by_subject_ && i < size; ++i) add_subject_priors(first_slot + i, i, w + i);
    if (class_count == 1) {
      for (int i = 0; i < size; ++i) log_scale[i] = std::exchange(w[i], 1.0), scaled_likelihood[i] = 1.0;
      return;
    }
    const Lanes* __restrict log_prior = log_prior_.data();
    for (int i = 0; i < size; ++i) {
      Lanes maximum = -kInfinity;
      for (int k = 0; k < class_count; ++k)
        w[k * kTileSize + i] += log_prior[k], maximum = max(maximum, w[k * kTileSize + i]);
      log_scale[i] = maximum, scaled_likelihood[i] = 0.0;
    }
    for (int k = 0; k < class_count; ++k)
      for (int i = 0; i < size; ++i)
        scaled_likelihood[i] += w[k * kTileSize + i] = exp_nonpositive(w[k * kTileSize + i] - log_scale[i]);
    for (int i = 0; i < size; ++i) {
      const Lanes inverse = 1.0 / scaled_likelihood[i];
      for (int k = 0; k < class_count; ++k) w[k * kTileSize + i] *= inverse;
    }
  }

  // Adds the gradient in the logits, and the expected class sizes as the counts of the intercepts.
  GM_INLINE void add_gradient(int first_slot, const TileWeights& weights, LaneSums& sums) {
    Lanes *gradient = &sums.gradient[offset_], *counts = &sums.counts[offset_];
    if (predictors_ || is_truncated_) {
      for (int i = weights.begin; i < weights.end; ++i)
        add_slot_gradient(first_slot + i, i, weights.posterior + i, gradient, counts);
      return;
    }
    Lanes total_weight = 0.0;
    for (int i = weights.begin; i < weights.end; ++i) total_weight += weights_[first_slot + i];
    for (int k = 0; k < class_count_; ++k) {
      const Lanes expected = total_weight * prior_[k * kTileSize];
      counts[k * width_] += expected;
      gradient[k * width_] += weights.class_totals[k] - expected;
    }
  }

  // The likelihood of slot i of the current tile is exp(log_scale[i]) * scaled_likelihood[i].
  Lanes log_scale[kTileSize], scaled_likelihood[kTileSize];
  // [class][kTileSize]. The caller sets it to P(inclusion | class) before `compute_posterior`, which replaces
  // it by the sampling weight times P(class | inclusion).
  std::vector<Lanes> inclusion;

 private:
  static constexpr double kLogZero = -1e300;

  // Without predictors, the prior is stored only for slot 0.
  GM_INLINE const Lanes& get_prior(int k, int i) const {
    return prior_[k * kTileSize + (predictors_ ? i : 0)];
  }

  // With predictors, `log_prior_` is added here and reset to 0.
  GM_INLINE void add_subject_priors(int slot, int i, Lanes* w) {
    if (predictors_) {
      predict_priors(predictors_ + slot * predictor_count_, i);
      for (int k = 0; k < class_count_; ++k) w[k * kTileSize] += std::exchange(log_prior_[k], 0.0);
    }
    if (known_classes_) exclude_other_classes(known_classes_[slot], w);
    if (is_truncated_) condition_on_inclusion(slot, i, w);
  }

  GM_INLINE void add_slot_gradient(int slot, int i, const Lanes* w, Lanes* gradient, Lanes* counts) const {
    const int g = predictor_count_;
    const Lanes population_weight = is_truncated_ ? weights_[slot] * inverse_inclusion_[i] : weights_[slot];
    for (int k = 0; k < class_count_; ++k) {
      const Lanes expected = population_weight * get_prior(k, i);
      const Lanes residual = w[k * kTileSize] - (is_truncated_ ? inclusion[k * kTileSize + i] : expected);
      counts[k * width_] += expected;
      if (!predictors_) gradient[k * width_] += residual;
      for (int j = 0; predictors_ && j < g; ++j)
        gradient[k * width_ + j] += residual * predictors_[slot * g + j];
    }
  }

  void predict_priors(const Lanes* predictors, int i) {
    for (int k = 0; k < class_count_; ++k) {
      Lanes logit = 0.0;
      for (int j = 0; j < predictor_count_; ++j) logit += predictors[j] * logits_[k * width_ + j];
      log_prior_[k] = logit;
    }
    normalize_priors(i);
  }

  // Converts `log_prior_` from logits to log-probabilities, and stores the probabilities for slot i.
  void normalize_priors(int i) {
    Lanes maximum = log_prior_[0], total = 0.0, *prior = &prior_[i];
    for (const Lanes& logit : log_prior_) maximum = max(maximum, logit);
    for (int k = 0; k < class_count_; ++k)
      total += prior[k * kTileSize] = exp_nonpositive(log_prior_[k] - maximum);
    const Lanes inverse = 1.0 / total, log_total = maximum + log(total);
    for (int k = 0; k < class_count_; ++k) prior[k * kTileSize] *= inverse, log_prior_[k] -= log_total;
  }

  // Adds kLogZero to class k in the lanes where known_class is neither k nor -1.
  void exclude_other_classes(const Lanes& known_class, Lanes* w) const {
    const Lanes penalty = kLogZero * min(known_class + 1.0, 1.0);
    for (int k = 0; k < class_count_; ++k)
      w[k * kTileSize] += penalty * min((known_class - k) * (known_class - k), 1.0);
  }

  void condition_on_inclusion(int slot, int i, Lanes* w) {
    Lanes probability = 0.0;
    for (int k = 0; k < class_count_; ++k)
      probability += inclusion[k * kTileSize + i] = inclusion[k * kTileSize + i] * get_prior(k, i);
    inverse_inclusion_[i] = 1.0 / probability;
    const Lanes log_inverse = log(inverse_inclusion_[i]), factor = weights_[slot] * inverse_inclusion_[i];
    for (int k = 0; k < class_count_; ++k)
      w[k * kTileSize] += log_inverse, inclusion[k * kTileSize + i] *= factor;
  }

  const Lanes *weights_, *const predictors_, *const known_classes_;
  const int class_count_, width_, offset_, predictor_count_;
  const bool is_truncated_, varies_by_subject_;
  const double* logits_ = nullptr;
  std::vector<Lanes> prior_, log_prior_;
  Lanes inverse_inclusion_[kTileSize];  // 1 / P(inclusion)
};

}  // namespace gm
