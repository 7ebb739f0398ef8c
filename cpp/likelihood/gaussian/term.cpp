#include "likelihood/gaussian/term.hpp"

#include <algorithm>

namespace gm {
namespace {

GaussianRows get_rows(const TermInput& input, const GaussianStructure& structure) {
  const int subject_count = input.partition->source_count();
  const auto* start = input.get_array<std::int64_t>("start", subject_count + 1);
  const std::int64_t n = start[subject_count], x_size = n * structure.fixed_count,
                     z_size = n * structure.random_count;
  const GaussianRows rows{
      .start = start,
      .y = input.get_array("y", n),
      .x = input.get_array("x", x_size),
      .z = input.get_array("z", z_size),
      .dx = structure.free_scores ? input.get_array("dx", x_size) : nullptr,
      .dz = structure.free_scores ? input.get_array("dz", z_size) : nullptr,
      .gap = structure.correlation.is_autoregressive() ? input.get_array("gap", n) : nullptr,
      .occasion = structure.requires_occasions() ? input.get_array<std::int64_t>("occasion", n) : nullptr};
  const auto is_invalid = [&](std::int64_t occasion) {
    return occasion < 0 || occasion >= structure.occasion_count();
  };
  if (rows.occasion && std::any_of(rows.occasion, rows.occasion + n, is_invalid))
    throw std::invalid_argument("the occasion of a row is not one of the model's occasions");
  return rows;
}

[[maybe_unused]] const bool kIsGaussianRegistered = register_term<GaussianTerm>("gaussian");

}  // namespace

GaussianTerm::GaussianTerm(const TermInput& input, ExecutionContext& context) : LikelihoodTerm(nullptr) {
  const auto& options = input.options;
  const GaussianStructure structure{
      .fixed_count = options.at("fixed_count"),
      .random_count = options.at("random_count"),
      .by_occasion = options.at("by_occasion") != 0,
      .free_scores = options.at("free_scores") != 0,
      .correlation = {CorrelationKind{options.at("correlation_kind")}, options.at("occasion_count")}};
  panel_ = std::make_unique<Panel>(get_rows(input, structure), structure, *input.partition,
                                   InversionMethod{options.at("inversion_method")}, context);
  partition_ = panel_->partition;
}

bool GaussianTerm::has_shared_covariance(const TermLayout& term, const ParameterMap& map) {
  return std::ranges::all_of(term.layout.blocks(), [&](const ParameterBlock& block) {
    return block.term_index != term.term_index || !block.affects_covariance() || map.is_shared(block);
  });
}

}  // namespace gm
