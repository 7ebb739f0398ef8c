#include "likelihood/mixing.hpp"

#include <cmath>

namespace gm {
namespace {

// Exact for an intercept alone. With predictors, which are orthonormal, it is a damped scoring step.
class MembershipMStep : public MStep {
 public:
  explicit MembershipMStep(const ParameterLayout& layout) : layout_(layout) {}

  void update_parameters(const Evaluation& evaluation, Vector& phi, bool) override {
    const ParameterBlock& block = layout_.membership();
    for (int k = 0; k < layout_.class_count(); ++k) {
      const int intercept = k * layout_.width() + block.offset;
      const double expected = evaluation.counts[intercept] + 1e-6;
      if (block.size == 1) {
        phi[intercept] += std::log(std::max(1 + evaluation.gradient[intercept] / expected, 0.01));
        continue;
      }
      for (int entry = intercept; entry < intercept + block.size; ++entry)
        phi[entry] +=
            std::clamp(evaluation.gradient[entry] / std::max(expected, evaluation.class_sizes[k]), -1.0, 1.0);
    }
  }

 private:
  const ParameterLayout& layout_;
};

// Draws the class shares from their Dirichlet conditional, as unnormalised logits.
class ShareGibbsStep : public GibbsStep {
 public:
  ShareGibbsStep(const ParameterLayout& layout, const Vector& concentration)
      : layout_(layout), concentration_(concentration) {}

  bool uses_statistics() const override { return true; }

  bool draw_parameters(const Evaluation& evaluation, const std::int32_t*, Vector& phi,
                       RandomStream& random) override {
    for (int k = 0; k < layout_.class_count(); ++k)
      phi[k * layout_.width() + layout_.membership().offset] =
          std::log(random.gamma(concentration_[k] + evaluation.class_sizes[k]));
    return true;
  }

 private:
  const ParameterLayout& layout_;
  const Vector& concentration_;
};

[[maybe_unused]] const bool kIsMixingModelRegistered = register_term<MixingModel>("membership");

}  // namespace

MixingModel::MixingModel(const TermInput& input, ExecutionContext&)
    : LikelihoodTerm(input.partition),
      predictor_count(input.options.at("predictor_count")),
      is_weighted(input.arrays.contains("weights")) {
  const std::int64_t n = partition_->source_count();
  predictors = partition_->pack_values(input.find_array("predictors", n * predictor_count), predictor_count);
  known_classes = partition_->pack_values(input.find_array("known_classes", n), 1);
  weights = partition_->pack_values(input.find_array("weights", n), 1);
  weights.resize(partition_->slot_count(), 1.0);
  for (int slot = 0; slot < partition_->slot_count(); ++slot)
    for (int lane = 0; lane < kLaneCount; ++lane)
      if (partition_->get_subjects(slot)[lane] < 0) weights[slot][lane] = 0;
}

Matrix MixingModel::compute_predictor_moments() const {
  if (predictors.empty()) return {};
  const int g = predictor_count;
  Matrix moments = Matrix::Zero(g, g + 1);
  double total_weight = 0;
  for (std::size_t slot = 0; slot < weights.size(); ++slot) {
    total_weight += sum(weights[slot]);
    for (int a = 0; a < g; ++a) {
      const Lanes weighted = weights[slot] * predictors[slot * g + a];
      for (int b = 0; b < g; ++b) moments(a, b) += sum(weighted * predictors[slot * g + b]);
      moments(a, g) += sum(weighted);
    }
  }
  return moments / total_weight;
}

std::unique_ptr<MStep> MixingModel::create_m_step(const TermLayout& term, const ParameterMap&) const {
  return std::make_unique<MembershipMStep>(term.layout);
}

GibbsSteps MixingModel::create_gibbs_steps(const TermLayout& term, const ParameterMap&, const Prior& prior,
                                           const ConjugatePriors& conjugates) const {
  GibbsSteps steps;
  if (conjugates.shares && predictors.empty() && prior.concentration.size() == term.layout.class_count())
    steps.push_back(std::make_unique<ShareGibbsStep>(term.layout, prior.concentration));
  return steps;
}

}  // namespace gm
