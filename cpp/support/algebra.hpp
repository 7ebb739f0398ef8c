// Aliases for Eigen's types, packed symmetric matrices and matrix decompositions.
#pragma once

#include <Eigen/Core>
#include <limits>

namespace gm {

using Vector = Eigen::VectorXd;
using Matrix = Eigen::MatrixXd;
using RowMatrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kLog2Pi = 1.8378770664093453;

// A packed symmetric matrix lists its lower triangle row by row: (0,0), (1,0), (1,1), (2,0), ...
constexpr int packed_size(int n) { return n * (n + 1) / 2; }
constexpr int packed_index(int i, int j) { return i >= j ? packed_size(i) + j : packed_size(j) + i; }

inline Matrix unpack_symmetric(const double* lower, int n) {
  Matrix full(n, n);
  for (int i = 0; i < n; ++i)
    for (int j = 0; j < n; ++j) full(i, j) = lower[packed_index(i, j)];
  return full;
}

// Eigenvalues in ascending order, and the corresponding eigenvectors.
struct EigenDecomposition {
  explicit EigenDecomposition(const Matrix& symmetric);
  Vector values;
  Matrix vectors;
};

// Replaces the lower triangle by its Cholesky factor; false if the matrix is not positive definite.
bool factorize_cholesky(Matrix& symmetric);
// Solves L L' x = b in place, given the result of `factorize_cholesky`.
void solve_cholesky(const Matrix& factor, Eigen::Ref<Matrix> b);
// Returns the inverse of L, given the result of `factorize_cholesky`.
Matrix invert_factor(const Matrix& factor);

}  // namespace gm
