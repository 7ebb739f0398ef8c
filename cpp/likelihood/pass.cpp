#include "likelihood/pass.hpp"

namespace gm {
namespace {

void set_zero(std::vector<Lanes>& values) { std::fill(values.begin(), values.end(), Lanes(0.0)); }

void sum_lanes(const std::vector<Lanes>& values, double* output) {
  for (const Lanes& value : values) *output++ = sum(value);
}

// Runs the pass for a likelihood in which no term has a fused kernel.
class EmptyKernel : public FusedKernel {
 public:
  explicit EmptyKernel(int class_count) : class_count_(class_count) {}

  void process_batches(int begin, int end, const Vector&, const EvaluationRequest&, Pass& pass) override {
    const auto set_log_density = [&](const Tile&, Lanes* log_density) {
      std::fill_n(log_density, class_count_ * kTileSize, Lanes(0.0));
    };
    const auto skip_stage = [](const auto&...) {};
    for (int batch = begin; batch < end; ++batch) {
      check_cancellation();
      pass.process_batch<false>(batch, kTileSize, set_log_density, skip_stage, skip_stage);
    }
  }

 private:
  int class_count_;
};

}  // namespace

Pass::Pass(const ParameterLayout& layout, const LikelihoodTerms& terms, const MixingModel& mixing,
           bool is_truncated, const ParameterMap* map)
    : partition_(*mixing.partition()),
      batches_(partition_.batches().data()),
      weights_(mixing.weights.data()),
      class_count_(layout.class_count()),
      information_size_(packed_size(layout.mean_count())),
      is_weighted_(mixing.is_weighted),
      is_truncated_(is_truncated),
      mixing_(mixing, layout, is_truncated),
      posterior_(class_count_ * kTileSize),
      class_totals_(class_count_),
      class_sizes_(class_count_) {
  for (int index = 0; index < std::ssize(terms); ++index) {
    if (auto kernel = terms[index]->create_kernel({layout, index})) kernels_.push_back(std::move(kernel));
    auto fused_kernel = terms[index]->create_fused_kernel({layout, index}, map);
    if (fused_kernel && fused_kernel_)
      throw std::invalid_argument("at most one term may have a fused kernel");
    if (fused_kernel) fused_kernel_ = std::move(fused_kernel);
  }
  if (!fused_kernel_) fused_kernel_ = std::make_unique<EmptyKernel>(class_count_);
  has_kernels_ = !kernels_.empty();
  for (int entry = 0; entry < layout.size(); ++entry)
    has_zero_gradient_.push_back(fused_kernel_->has_zero_gradient(entry));
  for (auto* values : {&sums_.gradient, &sums_.counts, &gradient_total_}) values->resize(layout.size());
  sums_.information.resize(class_count_ * information_size_);
}

void Pass::process_chunk(int chunk, const Vector& phi, const EvaluationRequest& request,
                         Evaluation& evaluation) {
  request_ = &request;
  has_subject_outputs_ = request.loglik || request.posterior || request.effects || request.uniform_draws;
  is_classified_by_caller_ = request.log_joint || request.class_weights;
  if (request.class_weights)
    given_weights_.resize(posterior_.size()), given_totals_.resize(partition_.slot_count());
  mixing_.set_weights(request.class_weights ? given_totals_.data() : weights_);
  mixing_.set_parameters(phi);
  for (const auto& kernel : kernels_) kernel->set_parameters(phi, request);
  for (auto* values : {&sums_.gradient, &sums_.counts, &class_sizes_}) set_zero(*values);
  if (request.statistics) set_zero(sums_.information);
  if (request.jacobian) set_zero(gradient_total_), scores_.start_chunk(request, has_zero_gradient_);
  loglik_ = 0.0, product_ = 1.0, factor_count_ = 0;

  const std::vector<int>& boundaries = partition_.chunk_boundaries();
  fused_kernel_->process_batches(boundaries[chunk], boundaries[chunk + 1], phi, request, *this);

  evaluation.loglik = sum(loglik_ + log(product_));
  evaluation.class_sizes.resize(class_count_), evaluation.gradient.resize(phi.size());
  sum_lanes(class_sizes_, evaluation.class_sizes.data());
  sum_lanes(request.jacobian ? gradient_total_ : sums_.gradient, evaluation.gradient.data());
  if (request.jacobian) scores_.finish_chunk(evaluation.outer_product);
  if (!request.statistics) return;
  evaluation.counts.resize(phi.size()), evaluation.information.resize(information_size_, class_count_);
  sum_lanes(sums_.counts, evaluation.counts.data());
  sum_lanes(sums_.information, evaluation.information.data());
}

void Pass::classify_tile(int first_slot, int size) { classify_slots(first_slot, size); }

void Pass::apply_tile_weights(int first_slot, int begin, int end) {
  apply_slot_weights(first_slot, begin, end);
}

void Pass::add_kernel_densities(Tile tile) {
  for (int k = 0; is_truncated_ && k < class_count_; ++k)
    std::fill_n(&mixing_.inclusion[k * kTileSize], tile.size, Lanes(1.0));
  for (const auto& kernel : kernels_) {
    kernel->add_log_density(tile, posterior_.data());
    if (is_truncated_) kernel->multiply_inclusion_probability(tile, mixing_.inclusion.data());
    if (request_->effects) kernel->write_effects(tile);
  }
}

void Pass::add_kernel_gradients(Tile tile, int begin, int end) {
  for (const auto& kernel : kernels_) kernel->add_gradient(tile, get_weights(begin, end), sums_);
}

// Writes `log_joint` and reads `class_weights`. An unused lane reads subject 0, and has the sampling weight
// 0.
void Pass::exchange_class_values(int first_slot, int size) {
  const std::size_t subject_count = partition_.subject_count();
  for (int i = 0, slot = first_slot; request_->class_weights && i < size; ++i, ++slot) {
    std::int32_t subjects[kLaneCount];
    for (int lane = 0; lane < kLaneCount; ++lane)
      subjects[lane] = std::max(partition_.get_subjects(slot)[lane], 0);
    Lanes total = 0.0;
    for (int k = 0; k < class_count_; ++k)
      total += given_weights_[k * kTileSize + i] =
          gather(request_->class_weights + k * subject_count, subjects);
    given_totals_[slot] = total * weights_[slot];
  }
  mixing_.add_log_priors(first_slot, size, posterior_.data());
  for (int k = 0; k < class_count_; ++k)
    for (int i = 0, index = k * kTileSize; i < size; ++i, ++index) {
      if (request_->log_joint)
        partition_.write_values(first_slot + i, posterior_[index], request_->log_joint + k * subject_count, 1,
                                0);
      if (request_->class_weights) posterior_[index] = given_weights_[index];
    }
}

void Pass::write_subject_outputs(int first_slot, int size) {
  for (int i = 0, slot = first_slot; i < size; ++i, ++slot) {
    if (request_->loglik)
      partition_.write_values(slot, mixing_.log_scale[i] + log(mixing_.scaled_likelihood[i]),
                              request_->loglik, 1, 0);
    for (int k = 0; k < class_count_; ++k)
      partition_.write_values(slot, posterior_[k * kTileSize + i], request_->posterior, class_count_, k);
    if (request_->uniform_draws) draw_classes(slot, &posterior_[i]);
  }
}

// Replaces the posterior probabilities of a slot by the indicators of the sampled classes.
void Pass::draw_classes(int slot, Lanes* posterior) const {
  for (int lane = 0; lane < kLaneCount; ++lane) {
    const int subject = partition_.get_subjects(slot)[lane];
    if (subject < 0) continue;
    int label = 0;
    double remaining = request_->uniform_draws[subject];
    while (label + 1 < class_count_ && (remaining -= posterior[label * kTileSize][lane]) > 0) ++label;
    for (int k = 0; k < class_count_; ++k) posterior[k * kTileSize][lane] = k == label;
    request_->labels[subject] = label;
  }
}

// The gradient is reset after every slot, so its lanes are the scores of that slot's subjects.
void Pass::emit_scores(int slot) {
  scores_.add_slot(sums_.gradient.data(), partition_.get_subjects(slot));
  for (std::size_t j = 0; j < sums_.gradient.size(); ++j)
    gradient_total_[j] += sums_.gradient[j], sums_.gradient[j] = 0.0;
}

}  // namespace gm
