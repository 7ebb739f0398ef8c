// The distribution of the baseline covariates, which all classes share.
//
// The predictor row w has `base_count` columns that are never missing, followed by the indicators of the
// non-reference levels of each factor. A factor is multinomial logistic in the columns before its own. The
// continuous covariates x are N(B w, Sigma). The parameters are the logit coefficients by factor and level,
// then B by row, then Sigma.
#include <algorithm>
#include <numeric>

#include "likelihood/term.hpp"

namespace gm {
namespace {

struct CovariateData {
  int base_count, predictor_count, continuous_count;
  std::vector<int> indicator_counts;  // of each factor
  std::vector<Lanes> predictors;      // [slot][predictor]
  std::vector<Lanes> values;          // [slot][continuous covariate]

  int count_logit_coefficients() const {
    int count = 0, first = base_count;
    for (const int size : indicator_counts) count += size * first, first += size;
    return count;
  }
};

class CovariateKernel : public TermKernel {
 public:
  CovariateKernel(const CovariateData& data, const TermLayout& term)
      : data_(data),
        class_count_(term.layout.class_count()),
        m_(data.predictor_count),
        c_(data.continuous_count),
        logit_offset_(term.get_offset(Role::kCovariate, data.count_logit_coefficients() + c_ * m_)),
        slope_offset_(logit_offset_ + data.count_logit_coefficients()),
        covariance_offset_(slope_offset_ + c_ * m_),
        level_residuals_(kTileSize * m_),
        residuals_(c_),
        solved_(kTileSize * c_) {
    if (covariance_offset_ + packed_size(c_) > term.layout.width())
      throw std::invalid_argument("the covariance block of the covariates does not match their count");
  }

  void set_parameters(const Vector& phi, const EvaluationRequest&) override {
    phi_ = phi.data();
    Matrix factor = unpack_symmetric(phi_ + covariance_offset_, c_);
    precision_.setIdentity(c_, c_);
    constant_ = -kInfinity;
    if (!factorize_cholesky(factor)) return;
    constant_ = -0.5 * c_ * kLog2Pi - factor.diagonal().array().log().sum();
    solve_cholesky(factor, precision_);
  }

  void add_log_density(const Tile& tile, Lanes* log_density) override {
    for (int i = 0; i < tile.size; ++i) {
      const Lanes* w = get_predictors(tile, i);
      const Lanes total = compute_factor_density(w, &level_residuals_[i * m_]) +
                          compute_normal_density(w, tile.first_slot + i, solved_.data() + i * c_);
      for (int k = 0; k < class_count_; ++k) log_density[k * kTileSize + i] += total;
    }
  }

  void add_gradient(const Tile& tile, const TileWeights& weights, LaneSums& sums) override {
    for (int i = weights.begin; i < weights.end; ++i) {
      Lanes weight = 0.0, *gradient = &sums.gradient[logit_offset_];
      for (int k = 0; k < class_count_; ++k) weight += weights.posterior[k * kTileSize + i];
      const Lanes *w = get_predictors(tile, i), *solved = solved_.data() + i * c_;
      const auto add_row = [&](const Lanes& residual, int size) {
        const Lanes weighted = weight * residual;
        for (int j = 0; j < size; ++j) *gradient++ += weighted * w[j];
      };
      int first = data_.base_count;
      for (const int size : data_.indicator_counts) {
        for (int column = first; column < first + size; ++column)
          add_row(level_residuals_[i * m_ + column], first);
        first += size;
      }
      for (int a = 0; a < c_; ++a) add_row(solved[a], m_);
      for (int a = 0; a < c_; ++a)
        for (int b = 0; b <= a; ++b)
          *gradient++ += weight * (a == b ? 0.5 : 1.0) * (solved[a] * solved[b] - precision_(a, b));
    }
  }

 private:
  const Lanes* get_predictors(const Tile& tile, int i) const {
    return &data_.predictors[std::size_t{1} * m_ * (tile.first_slot + i)];
  }

  static GM_INLINE Lanes multiply_row(const double* coefficients, const Lanes* w, int size) {
    Lanes total = 0.0;
    for (int j = 0; j < size; ++j) total += w[j] * coefficients[j];
    return total;
  }

  // Sets residuals[column] to the indicator minus its probability.
  GM_INLINE Lanes compute_factor_density(const Lanes* w, Lanes* residuals) const {
    Lanes density = 0.0;
    const double* coefficients = phi_ + logit_offset_;
    int first = data_.base_count;
    for (const int size : data_.indicator_counts) {
      Lanes maximum = 0.0;
      for (int column = first; column < first + size; ++column, coefficients += first) {
        residuals[column] = multiply_row(coefficients, w, first);
        maximum = max(maximum, residuals[column]), density += w[column] * residuals[column];
      }
      Lanes total = exp_nonpositive(-maximum);
      for (int column = first; column < first + size; ++column)
        total += residuals[column] = exp_nonpositive(residuals[column] - maximum);
      const Lanes inverse = 1.0 / total;
      for (int column = first; column < first + size; ++column)
        residuals[column] = w[column] - residuals[column] * inverse;
      density -= maximum + log(total), first += size;
    }
    return density;
  }

  // Sets `solved` to Sigma^-1 (x - B w).
  GM_INLINE Lanes compute_normal_density(const Lanes* w, std::size_t slot, Lanes* solved) {
    for (int a = 0; a < c_; ++a)
      residuals_[a] = data_.values[slot * c_ + a] - multiply_row(phi_ + slope_offset_ + a * m_, w, m_);
    Lanes density = constant_;
    for (int a = 0; a < c_; ++a) {
      solved[a] = multiply_row(&precision_(0, a), residuals_.data(), c_);
      density -= 0.5 * solved[a] * residuals_[a];
    }
    return density;
  }

  const CovariateData& data_;
  const int class_count_, m_, c_, logit_offset_, slope_offset_, covariance_offset_;
  const double* phi_ = nullptr;
  double constant_ = 0;
  Matrix precision_;
  std::vector<Lanes> level_residuals_, residuals_, solved_;
};

// The initial values are estimates from the observed covariates, so the few EM steps of a start keep them.
class CovariateMStep : public MStep {
 public:
  void update_parameters(const Evaluation&, Vector&, bool) override {}
};

class CovariateTerm : public LikelihoodTerm {
 public:
  // Arrays: "predictors" and "values" by subject, and "indicator_counts" by factor. Options: "base_count",
  // "factor_count" and "continuous_count".
  CovariateTerm(const TermInput& input, ExecutionContext&) : LikelihoodTerm(input.partition) {
    const std::int64_t n = partition_->source_count();
    const int base_count = input.options.at("base_count"), c = input.options.at("continuous_count"),
              factor_count = input.options.at("factor_count");
    const auto* counts = input.get_array<std::int64_t>("indicator_counts", factor_count);
    const int m = std::accumulate(counts, counts + factor_count, base_count);
    data_ = {base_count,
             m,
             c,
             std::vector<int>(counts, counts + factor_count),
             partition_->pack_values(input.get_array("predictors", n * m), m),
             partition_->pack_values(input.get_array("values", n * c), c)};
  }

  std::unique_ptr<TermKernel> create_kernel(const TermLayout& term) const override {
    return std::make_unique<CovariateKernel>(data_, term);
  }

  std::unique_ptr<MStep> create_m_step(const TermLayout&, const ParameterMap&) const override {
    return std::make_unique<CovariateMStep>();
  }

 private:
  CovariateData data_;
};

[[maybe_unused]] const bool kIsCovariateTermRegistered = register_term<CovariateTerm>("covariates");

}  // namespace
}  // namespace gm
