// Random number generation. Each task has its own stream, so results do not depend on the thread count.
#pragma once

#include <cmath>
#include <cstdint>
#include <random>

#include "support/algebra.hpp"

namespace gm {

// The standard library's distributions differ between vendors, so only its engine is used. As there, each
// method is named after the distribution that it samples.
class RandomStream {
 public:
  RandomStream(std::uint64_t seed, std::uint64_t stream) : engine_(mix_bits(mix_bits(seed) + stream)) {}

  double uniform() { return (static_cast<double>(engine_() >> 11) + 0.5) * 0x1p-53; }
  double uniform(double low, double high) { return low + (high - low) * uniform(); }
  double log_uniform(double low, double high) { return low * std::pow(high / low, uniform()); }
  int uniform_index(int n) { return static_cast<int>(engine_() % static_cast<std::uint64_t>(n)); }

  // Marsaglia's polar method, which generates two variates per iteration.
  double normal() {
    has_cached_normal_ = !has_cached_normal_;
    if (!has_cached_normal_) return cached_normal_;
    double x, y, squared_radius;
    do {
      x = uniform(-1, 1), y = uniform(-1, 1);
      squared_radius = x * x + y * y;
    } while (squared_radius >= 1);
    const double scale = std::sqrt(-2 * std::log(squared_radius) / squared_radius);
    cached_normal_ = y * scale;
    return x * scale;
  }

  Vector normal_vector(int n) {
    Vector z(n);
    for (double& value : z) value = normal();
    return z;
  }

  // Marsaglia and Tsang's method, with unit scale.
  double gamma(double shape) {
    if (shape < 1) {
      const double variate = gamma(shape + 1);
      return variate * std::pow(uniform(), 1 / shape);
    }
    const double d = shape - 1.0 / 3, c = 1 / std::sqrt(9 * d);
    for (;;) {
      const double z = normal(), root = 1 + c * z, v = root * root * root;
      if (v > 0 && std::log(uniform()) < 0.5 * z * z + d * (1 - v + std::log(v))) return d * v;
    }
  }

  // An index, with probability proportional to its weight.
  int categorical(const Vector& weights) {
    double remaining = uniform() * weights.sum();
    int index = 0;
    while (index + 1 < weights.size() && (remaining -= weights[index]) > 0) ++index;
    return index;
  }

  // SplitMix64's finaliser: nearby inputs give unrelated outputs.
  static std::uint64_t mix_bits(std::uint64_t x) {
    x += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

 private:
  std::mt19937_64 engine_;
  double cached_normal_ = 0;
  bool has_cached_normal_ = false;
};

}  // namespace gm
