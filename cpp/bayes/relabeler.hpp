// Resolves label switching. The canonical labelling of a draw is the most probable one under independent
// normal distributions for each class's parameters, which are fitted to the draws.
#pragma once

#include <vector>

#include "parameters/parameter_block.hpp"

namespace gm {

using ClassSets = std::vector<std::vector<int>>;  // classes are exchangeable within a set

class Relabeler {
 public:
  // Every labelling is canonical until `fit_to_draws` is called.
  Relabeler(const ParameterLayout& layout, const ClassSets& sets);

  bool is_canonical(const Vector& phi) const;
  void make_canonical(Eigen::Ref<Vector> phi) const;
  // Alternates between fitting the normals and relabelling the draws, which are the columns. The first fit
  // uses the first `reference_count` draws, whose labelling the others then adopt.
  void fit_to_draws(Eigen::Ref<Matrix> draws, int reference_count);

 private:
  Matrix compute_features(const Eigen::Ref<const Vector>& phi) const;
  std::vector<int> find_permutation(const Matrix& features) const;
  void fit_normals(const std::vector<Matrix>& features, int count);

  ParameterLayout layout_;
  ClassSets sets_;
  std::vector<int> entries_;   // the features' indices in the row of a class
  Matrix means_, precisions_;  // (feature, class)
};

}  // namespace gm
