#include "likelihood/gaussian/restricted.hpp"

#include <cmath>

namespace gm {
namespace {

class RestrictedEvaluator : public Evaluator {
 public:
  RestrictedEvaluator(std::unique_ptr<Evaluator> unrestricted, const std::vector<int>& mean_indices)
      : unrestricted_(std::move(unrestricted)), mean_indices_(mean_indices) {}

  const Evaluation& evaluate(const Vector& phi, const EvaluationRequest& request) override {
    if (request.statistics) return unrestricted_->evaluate(phi, request);
    EvaluationRequest with_statistics = request;
    with_statistics.statistics = true;
    result_ = unrestricted_->evaluate(phi, with_statistics);
    if (std::isfinite(result_.loglik)) result_.loglik += integrate_means(phi);
    return result_;
  }

  long pass_count() const override { return unrestricted_->pass_count(); }

 private:
  // Returns the change in the log-likelihood, and updates the gradient to its mean over N(beta,
  // information^-1). The gradient is quadratic in beta, so two points per axis give that mean exactly.
  double integrate_means(const Vector& phi) {
    const int p = static_cast<int>(mean_indices_.size());
    Matrix factor = unpack_symmetric(result_.information.data(), p);
    if (!factorize_cholesky(factor)) return -kInfinity;
    const Matrix axes = invert_factor(factor);
    const Vector central_gradient = result_.gradient;
    for (int j = 0; j < p; ++j)
      for (const double sign : {-1.0, 1.0}) {
        Vector shifted = phi;
        shifted(mean_indices_) += sign * axes.row(j).transpose();
        result_.gradient += 0.5 * (unrestricted_->evaluate(shifted, {}).gradient - central_gradient);
      }
    return 0.5 * p * kLog2Pi - factor.diagonal().array().log().sum();
  }

  std::unique_ptr<Evaluator> unrestricted_;
  const std::vector<int>& mean_indices_;
  Evaluation result_;
};

}  // namespace

std::unique_ptr<Evaluator> RestrictedLikelihood::create_evaluator(const ParameterMap* map,
                                                                  ExecutionContext& context,
                                                                  bool is_parallel) const {
  return std::make_unique<RestrictedEvaluator>(
      CompositeLikelihood::create_evaluator(map, context, is_parallel), layout().get_indices(Role::kMean));
}

}  // namespace gm
