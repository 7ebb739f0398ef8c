// A linear mixed model for an estimated monotone function of the outcome: H(y) = offset + X beta + Z b + e,
// where e is standard normal. The density of y includes the Jacobian H'(y).
//
// With Z = Q R for each subject, the covariance of H(y) is A = I + R Psi R' in the columns of Q and the
// identity outside them, so the cost is linear in the number of rows.
//
// The blocks are consecutive: beta, Psi, and the parameters of H, which all classes share.
#include <algorithm>
#include <cmath>

#include "likelihood/term.hpp"
#include "support/special_functions.hpp"

namespace gm {
namespace {

// A transform has the parameters theta, of which theta[0] is an additive constant. Its method `evaluate` maps
// the `input_count` inputs of one row to H and log(H'), and sets their derivatives in theta from index 1.
struct TransformValue {
  Lanes value, log_slope;
};

// H = theta[0] + sum of theta[j] I_j(y). The inputs are the pairs I_j(y), I_j'(y).
class SplineTransform {
 public:
  static int count_parameters(int input_count) { return 1 + input_count / 2; }
  void set_parameters(const double* theta, int size) { theta_ = theta, size_ = size; }

  GM_INLINE TransformValue evaluate(const Lanes* inputs, Lanes* value_gradient, Lanes* slope_gradient) const {
    Lanes value = theta_[0], slope = 1e-300;
    for (int j = 1; j < size_; ++j)
      value += theta_[j] * inputs[2 * j - 2], slope += theta_[j] * inputs[2 * j - 1];
    const Lanes inverse = 1.0 / slope;
    for (int j = 1; j < size_; ++j)
      value_gradient[j] = inputs[2 * j - 2], slope_gradient[j] = inputs[2 * j - 1] * inverse;
    return {value, log(slope)};
  }

 private:
  const double* theta_ = nullptr;
  int size_ = 0;
};

// H = theta[0] + theta[1] (exp(p s) - 1) / p with p = theta[2] + d, where the inputs are s and d. `log_slope`
// is log(theta[1]) + theta[2] s, which omits terms without a parameter.
class PowerTransform {
 public:
  static int count_parameters(int input_count) { return input_count == 2 ? 3 : -1; }
  void set_parameters(const double* theta, int) { theta_ = theta, log_weight_ = std::log(theta[1]); }

  GM_INLINE TransformValue evaluate(const Lanes* inputs, Lanes* value_gradient, Lanes* slope_gradient) const {
    const Lanes s = inputs[0], t = (theta_[2] + inputs[1]) * s, uses_series = kSeriesLimit - abs(t);
    const Lanes exponential = exp_saturating(t), inverse = 1.0 / select(uses_series, 1.0, t);
    Lanes series = 1.0;  // of 2 (exp(t) - 1 - t) / t^2
    for (int n = 10; n > 2; --n) series = 1.0 + series * t * (1.0 / n);
    const Lanes ratio = select(uses_series, 1.0 + 0.5 * t * series, (exponential - 1.0) * inverse);
    const Lanes ratio_slope = select(uses_series, ratio - 0.5 * series, (exponential - ratio) * inverse);
    value_gradient[1] = s * ratio, value_gradient[2] = theta_[1] * s * s * ratio_slope;
    slope_gradient[1] = 1 / theta_[1], slope_gradient[2] = s;
    return {theta_[0] + theta_[1] * s * ratio, log_weight_ + theta_[2] * s};
  }

 private:
  static constexpr double kSeriesLimit = 0.1;
  const double* theta_ = nullptr;
  double log_weight_ = 0;
};

// H = theta[0] + theta[1] BetaCDF(u; theta[2], theta[3]). The inputs are log(u), log(1 - u), and the index of
// u among its distinct values, at each of which the CDF is computed once.
class BetaTransform {
 public:
  static int count_parameters(int input_count) { return input_count == 3 ? 4 : -1; }

  void set_parameters(const double* theta, int) {
    theta_ = theta, log_weight_ = std::log(theta[1]);
    if (theta[2] == a_ && theta[3] == b_) return;
    a_ = theta[2], b_ = theta[3], ++version_;
    const auto [a, b, total] =
        std::array{evaluate_log_gamma(a_), evaluate_log_gamma(b_), evaluate_log_gamma(a_ + b_)};
    log_beta_ = {a[0] + b[0] - total[0], a[1] - total[1], b[1] - total[1]};
  }

  TransformValue evaluate(const Lanes* inputs, Lanes* value_gradient, Lanes* slope_gradient) {
    for (int lane = 0; lane < kLaneCount; ++lane) {
      const auto index = static_cast<std::size_t>(inputs[2][lane]);
      if (index >= cache_.size()) cache_.resize(index + 1);
      CacheEntry& entry = cache_[index];
      if (entry.version != version_) entry = {version_, compute_cdf(inputs[0][lane], inputs[1][lane])};
      value_gradient[1][lane] = entry.cdf.value;
      value_gradient[2][lane] = theta_[1] * entry.cdf.a_slope;
      value_gradient[3][lane] = theta_[1] * entry.cdf.b_slope;
    }
    slope_gradient[1] = 1 / theta_[1];
    slope_gradient[2] = inputs[0] - log_beta_.a_slope, slope_gradient[3] = inputs[1] - log_beta_.b_slope;
    return {theta_[0] + theta_[1] * value_gradient[1],
            (log_weight_ - log_beta_.value) + (a_ - 1) * inputs[0] + (b_ - 1) * inputs[1]};
  }

 private:
  struct ShapeFunction {
    double value, a_slope, b_slope;
  };
  struct CacheEntry {
    std::int64_t version = 0;
    ShapeFunction cdf{};
  };
  static constexpr int kMaxTermCount = 20000;

  // Returns log(Gamma(x)) and its derivative, by Stirling's series. std::lgamma is not thread-safe.
  static std::array<double, 2> evaluate_log_gamma(double x) {
    double product = 1, reciprocal_sum = 0;
    for (; x >= 0 && x < 20; ++x) product *= x, reciprocal_sum += 1 / x;
    const double r = 1 / (x * x);
    return {(x - 0.5) * std::log(x) - x + 0.5 * kLog2Pi - std::log(product) +
                (1.0 / 12 - r * (1.0 / 360 - r * (1.0 / 1260 - r / 1680))) / x,
            std::log(x) - 0.5 / x - reciprocal_sum -
                r * (1.0 / 12 - r * (1.0 / 120 - r * (1.0 / 252 - r / 240)))};
  }

  ShapeFunction compute_cdf(double log_u, double log_complement) const {
    if (std::exp(log_u) * (a_ + b_ + 2) <= a_ + 1)
      return sum_series(log_u, log_complement, a_, b_, log_beta_);
    const ShapeFunction tail =
        sum_series(log_complement, log_u, b_, a_, {log_beta_.value, log_beta_.b_slope, log_beta_.a_slope});
    return {1 - tail.value, -tail.b_slope, -tail.a_slope};
  }

  // The hypergeometric series of the CDF (DLMF 8.17.8). Its terms decrease if u <= (a + 1) / (a + b + 2).
  static ShapeFunction sum_series(double log_u, double log_complement, double a, double b,
                                  const ShapeFunction& log_beta) {
    const double u = std::exp(log_u);
    double term = std::exp(a * log_u + b * log_complement - log_beta.value) / a;
    double a_factor = log_u - log_beta.a_slope - 1 / a, b_factor = log_complement - log_beta.b_slope;
    ShapeFunction total{0, 0, 0};
    for (int n = 0; term > 1e-17 * total.value; ++n) {
      if (n == kMaxTermCount) return {std::nan(""), 0, 0};
      total.value += term, total.a_slope += term * a_factor, total.b_slope += term * b_factor;
      const double numerator = a + b + n, inverse = 1 / (a + 1 + n), step = 1 / numerator;
      term *= u * numerator * inverse, a_factor += step - inverse, b_factor += step;
    }
    return total;
  }

  const double* theta_ = nullptr;
  double a_ = -1, b_ = -1, log_weight_ = 0;
  ShapeFunction log_beta_{};
  std::int64_t version_ = 0;
  std::vector<CacheEntry> cache_;
};

// The rows of every slot. A row has a mask, the offset, X, Q, and the inputs of the transform. A lane with
// fewer rows than its slot repeats its last inputs, and is 0 in the other columns.
struct TransformedRows {
  static constexpr int kMask = 0, kOffset = 1, kX = 2;

  // Arrays: "rows" (row; offset, X, Z, inputs) and "start" (subjects + 1). Options: "fixed_count",
  // "random_count" and "input_count".
  explicit TransformedRows(const TermInput& input)
      : fixed_count(input.options.at("fixed_count")),
        random_count(input.options.at("random_count")),
        first_q(kX + fixed_count),
        first_input(first_q + random_count),
        width(first_input + input.options.at("input_count")) {
    const SubjectPartition& partition = *input.partition;
    const auto* start = input.get_array<std::int64_t>("start", partition.source_count() + 1);
    const double* rows = input.get_array("rows", start[partition.source_count()] * (width - 1));
    for (const int source : partition.sources()) observation_count += start[source + 1] - start[source];
    for (int slot = 0; slot < partition.slot_count(); ++slot) {
      std::int64_t row_count = 0;
      for (const int source : std::span(partition.get_sources(slot), kLaneCount))
        row_count = std::max(row_count, start[source + 1] - start[source]);
      row_offsets.push_back(row_offsets.back() + row_count);
      max_row_count = std::max(max_row_count, static_cast<int>(row_count));
    }
    values.assign(row_offsets.back() * width, 0.0);
    factors.assign(std::size_t{1} * partition.slot_count() * packed_size(random_count), 0.0);
    for (int slot = 0; slot < partition.slot_count(); ++slot) {
      for (int lane = 0; lane < kLaneCount; ++lane) {
        const int source = partition.get_sources(slot)[lane];
        copy_subject(slot, lane, rows + start[source] * (width - 1), start[source + 1] - start[source]);
      }
      orthogonalize_slot(slot);
    }
  }

  int count_rows(int slot) const { return static_cast<int>(row_offsets[slot + 1] - row_offsets[slot]); }

  const int fixed_count, random_count, first_q, first_input, width;
  int max_row_count = 0;
  double observation_count = 0;
  std::vector<std::int64_t> row_offsets{0};  // of each slot
  std::vector<Lanes> values;                 // [row][column]
  std::vector<Lanes> factors;                // [slot][packed entry of the upper triangular R]

 private:
  void copy_subject(int slot, int lane, const double* rows, std::int64_t row_count) {
    for (std::int64_t j = 0; j < count_rows(slot); ++j) {
      Lanes* row = &values[(row_offsets[slot] + j) * width];
      row[kMask][lane] = j < row_count;
      for (int c = j < row_count ? kOffset : first_input; c < width; ++c)
        row[c][lane] = rows[std::min(j, row_count - 1) * (width - 1) + c - 1];
    }
  }

  // Replaces Z by Q, with two Gram-Schmidt sweeps. A linearly dependent column becomes 0.
  void orthogonalize_slot(int slot) {
    Lanes* q = &values[row_offsets[slot] * width] + first_q;
    Lanes* r = factors.data() + std::size_t{1} * slot * packed_size(random_count);
    const int end = count_rows(slot) * width;
    const auto multiply_columns = [&](int a, int b) {
      Lanes total = 0.0;
      for (int j = 0; j < end; j += width) total += q[j + a] * q[j + b];
      return total;
    };
    for (int b = 0; b < random_count; ++b) {
      const Lanes tolerance = 1e-24 * multiply_columns(b, b);
      for (int step = 0; step < 2 * b; ++step) {
        const Lanes projection = multiply_columns(step % b, b);
        r[packed_index(step % b, b)] += projection;
        for (int j = 0; j < end; j += width) q[j + b] -= projection * q[j + step % b];
      }
      const Lanes square = multiply_columns(b, b);
      r[packed_index(b, b)] = sqrt(square);
      const Lanes inverse = select(square - tolerance, 1.0 / sqrt(max(square, 1e-300)), 0.0);
      for (int j = 0; j < end; j += width) q[j + b] *= inverse;
    }
  }
};

template <class Transform>
class TransformedKernel : public TermKernel {
 public:
  TransformedKernel(const TransformedRows& rows, const SubjectPartition& partition, const TermLayout& term)
      : rows_(rows),
        partition_(partition),
        layout_(term.layout),
        p_(rows.fixed_count),
        q_(rows.random_count),
        theta_size_(Transform::count_parameters(rows.width - rows.first_input)),
        offset_(term.get_offset(Role::kMean, p_)),
        first_theta_(p_ + packed_size(q_)),
        size_(first_theta_ + theta_size_),
        outputs_(kTileSize * layout_.class_count() * (size_ + q_)),
        responses_(rows.max_row_count),
        residuals_(rows.max_row_count),
        value_gradients_(responses_.size() * theta_size_),
        slope_gradient_(theta_size_),
        jacobian_gradient_(theta_size_),
        inverse_(q_ * q_),
        product_(q_),
        projection_(q_),
        solution_(q_) {
    if (offset_ + size_ > layout_.width() || !term.contains(offset_ + size_ - 1))
      throw std::invalid_argument("the parameter blocks of a term do not match its data");
  }

  void set_parameters(const Vector& phi, const EvaluationRequest& request) override {
    parameters_ = phi.data() + offset_, effects_ = request.effects;
    needs_gradient_ = request.gradient || request.effects;
    transform_.set_parameters(parameters_ + first_theta_, theta_size_);
  }

  void add_log_density(const Tile& tile, Lanes* log_density) override {
    for (int i = 0, slot = tile.first_slot; i < tile.size; ++i, ++slot) {
      n_ = rows_.count_rows(slot), values_ = &rows_.values[rows_.row_offsets[slot] * rows_.width];
      factor_ = rows_.factors.data() + std::size_t{1} * slot * packed_size(q_);
      const Lanes constant = transform_rows();
      for (int k = 0; k < layout_.class_count(); ++k) {
        const double* beta = parameters_ + k * layout_.width();
        if (k == 0 || !std::equal(beta + p_, beta + first_theta_, beta + p_ - layout_.width()))
          invert_covariance(beta + p_);
        log_density[k * kTileSize + i] += constant - 0.5 * (log_determinant_ + compute_distance(beta));
        if (needs_gradient_) differentiate(beta + p_, get_outputs(i, k));
      }
    }
  }

  void add_gradient(const Tile&, const TileWeights& weights, LaneSums& sums) override {
    for (int k = 0; k < layout_.class_count(); ++k)
      for (int j = 0; j < size_; ++j) {
        Lanes total = 0.0;
        for (int i = weights.begin; i < weights.end; ++i)
          total += weights.posterior[k * kTileSize + i] * get_outputs(i, k)[j];
        sums.gradient[k * layout_.width() + offset_ + j] += total;
      }
  }

  void write_effects(const Tile& tile) override {
    const int effect_count = layout_.effect_count();
    const int first_effect = layout_.count_dimensions(Role::kRandomCovariance, offset_);
    for (int i = 0; i < tile.size; ++i)
      for (int k = 0; k < layout_.class_count(); ++k)
        for (int a = 0; a < q_; ++a)
          partition_.write_values(tile.first_slot + i, get_outputs(i, k)[size_ + a], effects_,
                                  layout_.class_count() * effect_count, k * effect_count + first_effect + a);
  }

 private:
  // The gradient of one slot and class, followed by its random effects.
  Lanes* get_outputs(int i, int k) { return &outputs_[(i * layout_.class_count() + k) * (size_ + q_)]; }
  const Lanes* get_row(int j) const { return values_ + j * rows_.width; }

  // Sets `responses_` to H(y) - offset. Returns the terms of the log-density that all classes share.
  Lanes transform_rows() {
    Lanes total = 0.0;
    std::ranges::fill(jacobian_gradient_, Lanes(0.0));
    for (int j = 0; j < n_; ++j) {
      const Lanes *row = get_row(j), mask = row[TransformedRows::kMask];
      Lanes* value_gradient = &value_gradients_[j * theta_size_];
      const TransformValue h =
          transform_.evaluate(row + rows_.first_input, value_gradient, slope_gradient_.data());
      responses_[j] = mask * h.value - row[TransformedRows::kOffset], value_gradient[0] = 1.0;
      total += mask * (h.log_slope - 0.5 * kLog2Pi);
      for (int m = 1; m < theta_size_; ++m) jacobian_gradient_[m] += mask * slope_gradient_[m];
    }
    return total;
  }

  // Sets `inverse_` to the inverse of A by Gauss-Jordan elimination, and `log_determinant_`. The latter is
  // NaN unless A is positive definite.
  void invert_covariance(const double* psi) {
    const int q = q_;
    Lanes determinant = 1.0;
    for (int a = 0; a < q; ++a) {
      for (int b = 0; b < q; ++b) {
        product_[b] = 0.0;
        for (int c = a; c < q; ++c) product_[b] += factor_[packed_index(c, a)] * psi[packed_index(c, b)];
      }
      for (int b = 0; b <= a; ++b) {
        Lanes total = a == b;
        for (int c = b; c < q; ++c) total += product_[c] * factor_[packed_index(c, b)];
        inverse_[a * q + b] = inverse_[b * q + a] = total;
      }
    }
    for (int a = 0; a < q; ++a) {
      const Lanes pivot = inverse_[a * q + a], reciprocal = 1.0 / pivot;
      determinant *= select(pivot, pivot, std::nan("")), inverse_[a * q + a] = 1.0;
      for (int c = 0; c < q; ++c) inverse_[a * q + c] *= reciprocal;
      for (int b = 0; b < q; ++b) {
        if (b == a) continue;
        const Lanes multiplier = std::exchange(inverse_[b * q + a], 0.0);
        for (int c = 0; c < q; ++c) inverse_[b * q + c] -= multiplier * inverse_[a * q + c];
      }
    }
    log_determinant_ = log(determinant);
  }

  // Returns r' V^-1 r. Sets `residuals_` to r, `projection_` to Q' r, and `solution_` to A^-1 Q' r.
  Lanes compute_distance(const double* beta) {
    Lanes distance = 0.0;
    for (int j = 0; j < n_; ++j) {
      Lanes residual = responses_[j];
      for (int c = 0; c < p_; ++c) residual -= beta[c] * get_row(j)[TransformedRows::kX + c];
      residuals_[j] = residual, distance += residual * residual;
    }
    for (int a = 0; a < q_; ++a)
      projection_[a] = multiply_residuals(values_ + rows_.first_q + a, rows_.width);
    for (int a = 0; a < q_; ++a) {
      solution_[a] = 0.0;
      for (int b = 0; b < q_; ++b) solution_[a] += inverse_[a * q_ + b] * projection_[b];
      distance += projection_[a] * (solution_[a] - projection_[a]);
    }
    return distance;
  }

  // Follows `compute_distance`, and replaces `residuals_` by V^-1 r.
  void differentiate(const double* psi, Lanes* outputs) {
    const int q = q_;
    for (int a = 0; a < q; ++a) {
      const Lanes change = solution_[a] - projection_[a];
      for (int j = 0; j < n_; ++j) residuals_[j] += change * get_row(j)[rows_.first_q + a];
    }
    for (int c = 0; c < p_; ++c)
      outputs[c] = multiply_residuals(values_ + TransformedRows::kX + c, rows_.width);
    for (int m = 0; m < theta_size_; ++m)
      outputs[first_theta_ + m] =
          jacobian_gradient_[m] - multiply_residuals(&value_gradients_[m], theta_size_);
    for (int a = 0; a < q; ++a) {  // `projection_` becomes Z' V^-1 r, and `product_` a row of R' A^-1
      projection_[a] = 0.0;
      for (int c = 0; c <= a; ++c) projection_[a] += factor_[packed_index(a, c)] * solution_[c];
      for (int b = 0; b <= a; ++b) {
        product_[b] = 0.0;
        for (int c = 0; c <= a; ++c) product_[b] += factor_[packed_index(a, c)] * inverse_[c * q + b];
        Lanes total = projection_[a] * projection_[b];
        for (int c = 0; c <= b; ++c) total -= product_[c] * factor_[packed_index(b, c)];
        outputs[p_ + packed_index(a, b)] = (a == b ? 0.5 : 1.0) * total;
      }
    }
    for (int a = 0; effects_ && a < q; ++a) {
      outputs[size_ + a] = 0.0;
      for (int b = 0; b < q; ++b) outputs[size_ + a] += psi[packed_index(a, b)] * projection_[b];
    }
  }

  GM_INLINE Lanes multiply_residuals(const Lanes* column, int stride) const {
    Lanes total = 0.0;
    for (int j = 0; j < n_; ++j) total += residuals_[j] * column[j * stride];
    return total;
  }

  const TransformedRows& rows_;
  const SubjectPartition& partition_;
  const ParameterLayout& layout_;
  const int p_, q_, theta_size_;
  const int offset_, first_theta_, size_;  // the term has `size_` entries from `offset_` in a row of phi
  Transform transform_;
  const double* parameters_ = nullptr;
  double* effects_ = nullptr;
  bool needs_gradient_ = false;

  int n_ = 0;  // the number of rows of the current slot
  const Lanes *values_ = nullptr, *factor_ = nullptr;
  Lanes log_determinant_ = 0.0;
  std::vector<Lanes> outputs_, responses_, residuals_, value_gradients_, slope_gradient_, jacobian_gradient_;
  std::vector<Lanes> inverse_, product_, projection_, solution_;
};

template <class Transform>
class TransformedTerm : public LikelihoodTerm {
 public:
  TransformedTerm(const TermInput& input, ExecutionContext&) : LikelihoodTerm(input.partition), rows_(input) {
    if (Transform::count_parameters(rows_.width - rows_.first_input) < 2)
      throw std::invalid_argument("input_count does not match the transform");
  }

  double observation_count() const override { return rows_.observation_count; }
  std::unique_ptr<TermKernel> create_kernel(const TermLayout& term) const override {
    return std::make_unique<TransformedKernel<Transform>>(rows_, *partition_, term);
  }

 private:
  const TransformedRows rows_;
};

[[maybe_unused]] const bool kAreTransformsRegistered =
    register_term<TransformedTerm<SplineTransform>>("transform/splines") &&
    register_term<TransformedTerm<PowerTransform>>("transform/power") &&
    register_term<TransformedTerm<BetaTransform>>("transform/beta");

}  // namespace
}  // namespace gm
