// Eigen's decompositions are instantiated only in this file, to reduce compile time.
#include "support/algebra.hpp"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <memory>

#include "support/execution.hpp"

namespace gm {
namespace {

constexpr int kMaxUninterruptedRows = 300;  // a decomposition of this size takes about one poll interval

}  // namespace

EigenDecomposition::EigenDecomposition(const Matrix& symmetric) {
  if (symmetric.size() == 0) return;
  const auto solver = std::make_shared<Eigen::SelfAdjointEigenSolver<Matrix>>();
  if (symmetric.rows() <= kMaxUninterruptedRows)
    solver->compute(symmetric);
  else
    run_detached([solver, symmetric] { solver->compute(symmetric); });
  values = solver->eigenvalues();
  vectors = solver->eigenvectors();
}

bool factorize_cholesky(Matrix& symmetric) {
  if (symmetric.rows() > kMaxUninterruptedRows) check_cancellation();
  return Eigen::LLT<Eigen::Ref<Matrix>>(symmetric).info() == Eigen::Success &&
         symmetric.diagonal().allFinite();
}

void solve_cholesky(const Matrix& factor, Eigen::Ref<Matrix> b) {
  const auto lower = factor.triangularView<Eigen::Lower>();
  if (b.cols() == 1) {
    lower.solveInPlace(b.col(0));
    lower.transpose().solveInPlace(b.col(0));
  } else {
    lower.solveInPlace(b);
    lower.transpose().solveInPlace(b);
  }
}

Matrix invert_factor(const Matrix& factor) {
  Matrix inverse = Matrix::Identity(factor.rows(), factor.rows());
  factor.triangularView<Eigen::Lower>().solveInPlace(inverse);
  if (factor.rows() > kMaxUninterruptedRows) check_cancellation();
  return inverse;
}

}  // namespace gm
