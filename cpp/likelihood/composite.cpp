#include "likelihood/composite.hpp"

namespace gm {
namespace {

// Processes the chunks with one `Pass` per thread, and adds their sums in chunk order.
class CompositeEvaluator : public Evaluator {
 public:
  CompositeEvaluator(std::vector<std::unique_ptr<Pass>> passes, int chunk_count, ExecutionContext& context)
      : passes_(std::move(passes)), chunk_sums_(chunk_count), context_(context) {}

  const Evaluation& evaluate(const Vector& phi, const EvaluationRequest& request) override {
    ++pass_count_;
    const int chunk_count = static_cast<int>(chunk_sums_.size());
    const auto process_chunk = [&](int chunk, int worker) {
      passes_[worker]->process_chunk(chunk, phi, request, chunk_sums_[chunk]);
    };
    if (passes_.size() > 1)
      context_.parallel_for(chunk_count, process_chunk);
    else
      for (int chunk = 0; chunk < chunk_count; process_chunk(chunk++, 0)) context_.check_cancellation();

    Evaluation& total = chunk_sums_[0];
    for (const Evaluation& part : std::span(chunk_sums_).subspan(1)) {
      total.loglik += part.loglik, total.class_sizes += part.class_sizes, total.gradient += part.gradient;
      if (request.statistics) total.counts += part.counts, total.information += part.information;
      if (request.outer_product) total.outer_product += part.outer_product;
    }
    return total;
  }

  long pass_count() const override { return pass_count_; }

 private:
  std::vector<std::unique_ptr<Pass>> passes_;
  std::vector<Evaluation> chunk_sums_;
  ExecutionContext& context_;
  long pass_count_ = 0;
};

}  // namespace

CompositeLikelihood::CompositeLikelihood(const ParameterLayout& layout, LikelihoodTerms terms,
                                         bool use_shortcuts)
    : layout_(layout), terms_(std::move(terms)), use_shortcuts_(use_shortcuts) {
  if (std::ssize(terms_) == layout.term_count())
    mixing_ = dynamic_cast<const MixingModel*>(terms_[layout.membership().term_index].get());
  if (!mixing_ || mixing_->predictor_count != layout.membership().size)
    throw std::invalid_argument("the terms do not match the term indices of the layout");
  for (const auto& term : terms_) {
    if (!term || term->partition() != mixing_->partition())
      throw std::invalid_argument("all terms must have the same partition");
    observation_count_ += term->observation_count(), is_truncated_ |= term->is_truncated();
  }
}

std::unique_ptr<Evaluator> CompositeLikelihood::create_evaluator(const ParameterMap* map,
                                                                 ExecutionContext& context,
                                                                 bool is_parallel) const {
  const int chunk_count = mixing_->partition()->chunk_count();
  std::vector<std::unique_ptr<Pass>> passes(is_parallel ? std::clamp(context.thread_count(), 1, chunk_count)
                                                        : 1);
  for (auto& pass : passes) pass = std::make_unique<Pass>(layout_, terms_, *mixing_, is_truncated_, map);
  return std::make_unique<CompositeEvaluator>(std::move(passes), chunk_count, context);
}

std::unique_ptr<MStep> CompositeLikelihood::create_m_step(int term_index, const ParameterMap& map) const {
  return use_shortcuts_ ? terms_[term_index]->create_m_step({layout_, term_index}, map) : nullptr;
}

std::unique_ptr<CollapseCheck> CompositeLikelihood::create_collapse_check(int term_index,
                                                                          const ParameterMap& map,
                                                                          const Vector& pooled) const {
  return use_shortcuts_ ? terms_[term_index]->create_collapse_check({layout_, term_index}, map, pooled)
                        : nullptr;
}

// A term's conditional distribution is not conjugate if its parameters are tied to those of another term, or
// if they occur in the probability of inclusion.
GibbsSteps CompositeLikelihood::create_gibbs_steps(const ParameterMap& map, const Prior& prior,
                                                   const ConjugatePriors& conjugates) const {
  GibbsSteps steps;
  for (int index = 0; use_shortcuts_ && index < std::ssize(terms_); ++index) {
    const LikelihoodTerm& term = *terms_[index];
    const bool affects_inclusion = &term == mixing_ ? is_truncated_ : term.is_truncated();
    if (affects_inclusion || !map.is_separable({layout_, index})) continue;
    for (auto& step : term.create_gibbs_steps({layout_, index}, map, prior, conjugates))
      steps.push_back(std::move(step));
  }
  return steps;
}

}  // namespace gm
