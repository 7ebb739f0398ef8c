// Each side keeps its Wald limit if the log-likelihood is quadratic there. Otherwise its profile is traced
// outwards from the estimate and from the seeds. Every visited point bounds every target, so a second sweep
// restarts each side from a point of another profile that lies beyond its limit. Points are merged between
// sweeps in the order of the sides, so the thread count does not affect the result.
#include "ml/profile.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gm {
namespace {

constexpr double kWaldTolerance = 0.075;  // relative error of the root at an acceptable Wald limit
constexpr double kRootStep = 0.8, kMaxRootStep = 1.3;
constexpr double kRootTolerance = 0.08;  // some point of each profile is this close to the default root
constexpr double kRestartMargin = 0.4;   // points up to this far beyond the default root can be restarts
constexpr int kMaxTraceSteps = 40, kMaxTraceFailures = 2, kMaxTracedSeeds = 2;

// The limits of one side, and the points visited for it.
class SideProfile {
 public:
  SideProfile(const ProfileProblem& problem, const ProfileSettings& settings, const ProfilePoint& estimate,
              int side)
      : problem_(problem),
        settings_(settings),
        estimate_(estimate),
        index_(side / 2),
        target_(settings.targets[index_]),
        sign_(side % 2 ? 1 : -1),
        wald_distance_(target_.step == 0 ? kInfinity
                       : side % 2        ? target_.wald_upper
                                         : target_.wald_lower),
        distances_(Vector::Zero(settings.roots.size())) {
    extend_limits(target_.unbounded_root, kInfinity);
  }

  bool keeps_wald_limit() const { return !std::isnan(wald_distance_); }
  const Vector& distances() const { return distances_; }
  std::vector<ProfilePoint> take_points() { return std::exchange(points_, {}); }
  void include_point(const ProfilePoint& point) { extend_limits(get_root(point), get_distance(point)); }

  void run_first_sweep(ConstrainedFitter& fitter, const std::vector<ProfilePoint>& seeds) {
    if (std::isinf(wald_distance_) || (keeps_wald_limit() && is_quadratic(fitter))) return;
    trace_profile(fitter, estimate_);
    for (const ProfilePoint& seed : seeds) trace_profile(fitter, seed);
  }

  void run_second_sweep(ConstrainedFitter& fitter, const std::vector<ProfilePoint>& points) {
    const ProfilePoint* restart = nullptr;
    double max_excess = 0.25 * target_.step;
    for (const ProfilePoint& point : points) {
      const double root = get_root(point);
      if (root > settings_.default_root + (keeps_wald_limit() ? 0 : kRestartMargin)) continue;
      const auto level = std::ranges::lower_bound(settings_.roots, root) - settings_.roots.begin();
      const double excess = get_distance(point) - (keeps_wald_limit() ? wald_distance_ : distances_[level]);
      if (excess > max_excess) max_excess = excess, restart = &point;
    }
    if (!restart) return;
    if (keeps_wald_limit()) trace_profile(fitter, estimate_);
    trace_profile(fitter, *restart);
  }

 private:
  double get_root(const ProfilePoint& point) const { return std::sqrt(point.deviance / target_.scale); }
  double get_distance(const ProfilePoint& point) const {
    return sign_ * (point.values[index_] - estimate_.values[index_]);
  }

  // Extends the limits to a point, and along the line to it from an earlier point of the same profile.
  void extend_limits(double root, double distance, double from_root = kInfinity, double from_distance = 0) {
    if (distance > target_.max_distance) distance = kInfinity, from_root = kInfinity;
    for (int level = 0; level < distances_.size(); ++level) {
      const double at = settings_.roots[level];
      if (at < std::min(from_root, root)) continue;
      const double limit =
          at >= root ? distance : std::lerp(from_distance, distance, (at - from_root) / (root - from_root));
      distances_[level] = std::max(distances_[level], limit);
    }
  }

  // Evaluates the likelihood at the Wald limit, with the other parameters on their regression on the target.
  // The gain of a Newton step in those parameters then gives the profile's deviance.
  bool is_quadratic(ConstrainedFitter& fitter) const {
    Vector target_gradient, gradient, phi = problem_.phi;
    const double limit = estimate_.values[index_] + sign_ * wald_distance_;
    problem_.evaluate_target(index_, phi, target_gradient);
    const Vector direction = settings_.covariance * target_gradient;
    const double variance = direction.dot(target_gradient);
    if (!(variance > 0)) return false;
    for (int iteration = 0; iteration < 3; ++iteration) {
      const double value = problem_.evaluate_target(index_, phi, gradient);
      phi += direction * (limit - value) / direction.dot(gradient);
    }
    if (!phi.allFinite()) return false;
    const ProfilePoint point = fitter.evaluate_point(phi, &gradient);
    if (!std::isfinite(point.deviance) || std::abs(get_distance(point) / wald_distance_ - 1) > 0.01)
      return false;
    const double gain =
        gradient.dot(settings_.covariance * gradient) - std::pow(gradient.dot(direction), 2) / variance;
    const double expected = target_.wald_deviance;
    return gain < expected / 4 &&
           std::abs(std::sqrt((point.deviance - gain) / expected) - 1) < kWaldTolerance;
  }

  // Follows the profile outwards until it passes the last root, reaches a bound, or the classes switch
  // labels.
  void trace_profile(ConstrainedFitter& fitter, ProfilePoint point) {
    wald_distance_ = std::numeric_limits<double>::quiet_NaN();
    const double last_root = std::min(settings_.roots.maxCoeff(), target_.unbounded_root);
    double step = kRootStep * target_.step, slope = 0;
    for (int count = 0, failure_count = 0;
         count < kMaxTraceSteps && get_root(point) < last_root && failure_count <= kMaxTraceFailures;
         ++count) {
      const double root = get_root(point), distance = get_distance(point);
      if (distance > target_.max_distance) return;
      // The profile's slope holds the penalised maximum short of its centre by slope / stiffness.
      const double stiffness = 8 * target_.scale / (step * step);
      const double center =
          point.values[index_] + sign_ * (step + std::clamp(slope / stiffness, -step / 2, step));
      std::optional<ProfilePoint> next = fitter.maximize_near(index_, center, stiffness, point.phi);
      const bool has_switched = next && fitter.align_classes(*next);
      if (next) points_.push_back(*next);
      if (!next || has_switched || get_distance(*next) < distance + 0.1 * step) {
        step /= 3, ++failure_count;
        continue;
      }
      const double next_root = get_root(*next), advance = get_distance(*next) - distance;
      const double distance_per_root = advance / std::max(next_root - root, 1e-9);
      const bool skips_default = root < settings_.default_root - kRootTolerance &&
                                 next_root > settings_.default_root + kRootTolerance;
      if ((skips_default || next_root > root + kMaxRootStep) && count < kMaxTraceSteps - 10) {
        step = std::clamp(choose_root_step(root) * distance_per_root, 0.15 * advance, 0.95 * advance);
        continue;
      }
      extend_limits(next_root, distance + advance, root, distance);
      slope = stiffness * sign_ * (center - next->values[index_]);
      step = std::clamp(choose_root_step(next_root) * distance_per_root, 0.1 * advance, 2.5 * advance);
      point = std::move(*next);
    }
  }

  double choose_root_step(double root) const {
    const double remaining = settings_.default_root - root;
    return remaining > kRootTolerance && remaining < kRootStep + 0.3 ? remaining : kRootStep;
  }

  const ProfileProblem& problem_;
  const ProfileSettings& settings_;
  const ProfilePoint& estimate_;
  int index_;
  const ProfileTarget& target_;
  double sign_;
  double wald_distance_;  // NaN once the side is profiled; infinite for an omitted target
  Vector distances_;
  std::vector<ProfilePoint> points_;
};

}  // namespace

std::vector<ProfilePoint> fit_reduced_models(const ProfileProblem& problem, ExecutionContext& context) {
  const ProfileReference reference(problem, context);
  ConstrainedFitter fitter(reference, context, true);
  std::vector<ProfilePoint> fits;
  for (int k = 0; k < problem.class_count(); ++k) fits.push_back(fitter.maximize_without_class(k));
  return fits;
}

ProfileResult compute_profiles(const ProfileProblem& problem, const ProfileSettings& settings,
                               ExecutionContext& context) {
  const ProfileReference reference(problem, context);
  const int side_count = 2 * problem.target_count();
  std::vector<ConstrainedFitter> fitters;
  for (int worker = 0; worker < std::min(context.thread_count(), side_count); ++worker)
    fitters.emplace_back(reference, context, false);

  const ProfilePoint estimate = fitters[0].evaluate_point(problem.phi);
  std::vector<ProfilePoint> points;
  for (const Vector& phi : settings.seeds) {
    points.push_back(fitters[0].evaluate_point(phi));
    fitters[0].align_classes(points.back());
  }
  const std::vector seeds(points.begin(), points.begin() + std::min<int>(points.size(), kMaxTracedSeeds));
  for (const Vector& phi : settings.reduced_fits) points.push_back(fitters[0].evaluate_point(phi));

  std::vector<SideProfile> sides;
  for (int side = 0; side < side_count; ++side) sides.emplace_back(problem, settings, estimate, side);
  context.add_total_work(2 * side_count);
  for (const bool is_first : {true, false}) {
    context.parallel_for(side_count, [&](int side, int worker) {
      if (is_first)
        sides[side].run_first_sweep(fitters[worker], seeds);
      else
        sides[side].run_second_sweep(fitters[worker], points);
      context.add_completed_work();
    });
    for (SideProfile& side : sides) std::ranges::move(side.take_points(), std::back_inserter(points));
  }

  ProfileResult result{RowMatrix(side_count, settings.roots.size()),
                       RowMatrix(points.size(), problem.phi.size()), Vector(points.size())};
  for (int side = 0; side < side_count; ++side) {
    for (const ProfilePoint& point : points)
      if (!sides[side].keeps_wald_limit()) sides[side].include_point(point);
    result.distances.row(side) = sides[side].distances();
    if (sides[side].keeps_wald_limit())
      result.distances.row(side).setConstant(std::numeric_limits<double>::quiet_NaN());
  }
  for (int i = 0; i < std::ssize(points); ++i)
    result.phis.row(i) = points[i].phi, result.deviances[i] = points[i].deviance;
  for (ConstrainedFitter& fitter : fitters) result.pass_count += fitter.pass_count();
  return result;
}

}  // namespace gm
