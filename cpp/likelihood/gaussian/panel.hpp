// The Gaussian outcome's data in SIMD layout. All subjects in one lane of a batch have the same covariance
// pattern.
#pragma once

#include <memory>
#include <vector>

#include "likelihood/gaussian/structure.hpp"
#include "likelihood/partition.hpp"
#include "support/execution.hpp"

namespace gm {

// How the covariance matrices of a batch are inverted.
enum class InversionMethod {
  kAuto,
  kDense,    // as dense matrices over the observed visits; valid for every structure but AR(1)
  kReduced,  // after QR reduction to q dense rows and a few independent ones; requires one residual variance
  kSeries,   // by Woodbury's identity, in time linear in the number of visits
};

// The maximum row count at which kSeries may fall back to dense matrices.
inline constexpr int kMaxDenseRows = 12;

// A pointer is null if the model has no such array.
struct PanelBatch {
  InversionMethod method;
  int row_count;    // after reduction or padding
  int dense_count;  // leading rows that depend on the random effects or correlations
  int depth;
  Lanes visit_count;

  // Shared by the subjects of a lane.
  const Lanes *z, *dz;                 // [dense_count][q]
  const Lanes *gap, *gap_parity;       // [row_count]; the parity is sin(pi gap / 2)^2
  std::vector<std::int32_t> occasion;  // [row_count][lane]
  const Lanes *x, *dx;                 // [row_count][p], or [depth][row_count][p] if `Panel::has_subject_x`

  const Lanes* y;  // [depth][row_count]
  std::vector<Lanes> storage;
};

// The visits of one subject, on which the collapse check compares the class covariances.
struct ReferenceDesign {
  Matrix z, dz;
  std::vector<int> occasion;
  std::vector<double> time;
};

class Panel {
 public:
  // Regroups the subjects of `input_partition` by pattern.
  Panel(const GaussianRows& rows, const GaussianStructure& structure, const SubjectPartition& input_partition,
        InversionMethod method, ExecutionContext& context);
  Panel(const Panel&) = delete;

  GaussianStructure structure;
  std::shared_ptr<SubjectPartition> partition;
  std::vector<PanelBatch> batches;  // one for each batch of `partition`
  std::vector<ReferenceDesign> reference_designs;
  int max_row_count = 0;
  double visit_count = 0;
  bool has_subject_x = false;  // whether X differs between subjects of one pattern
};

}  // namespace gm
