// The order in which a pass visits the subjects, which all terms of a likelihood share.
//
// A slot holds eight subjects, one per SIMD lane. A batch is a run of `depth` slots, and a chunk is a run of
// batches that one thread processes. An unused lane repeats another subject, with weight 0.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "support/lanes.hpp"

namespace gm {

// The source indices of the subjects in each lane of one batch. No lane is longer than the first.
using LaneAssignment = std::array<std::span<const int>, kLaneCount>;

struct Batch {
  int first_slot, depth;
};

// A subject's source index refers to the caller's arrays. Its subject index is its position in `sources()`,
// and refers to the outputs of a pass.
class SubjectPartition {
 public:
  // Selects `sources` out of `source_count` subjects, and assigns them to lanes in that order.
  SubjectPartition(std::vector<int> sources, int source_count);
  // Regroups the subjects of `other`.
  SubjectPartition(const SubjectPartition& other, const std::vector<LaneAssignment>& assignments);

  const std::vector<int>& sources() const { return sources_; }
  int source_count() const { return source_count_; }
  int subject_count() const { return static_cast<int>(sources_.size()); }
  int slot_count() const { return static_cast<int>(slot_subjects_.size() / kLaneCount); }
  int chunk_count() const { return static_cast<int>(chunk_boundaries_.size()) - 1; }
  const std::vector<Batch>& batches() const { return batches_; }
  // Chunk c has the batches from chunk_boundaries()[c] up to chunk_boundaries()[c + 1].
  const std::vector<int>& chunk_boundaries() const { return chunk_boundaries_; }

  // Returns the subject index in each lane of a slot, or -1 in an unused lane.
  const std::int32_t* get_subjects(int slot) const { return &slot_subjects_[slot * kLaneCount]; }
  // Returns the source index in each lane of a slot, unused lanes included.
  const std::int32_t* get_sources(int slot) const { return &slot_sources_[slot * kLaneCount]; }

  // Converts values[source][column] to [slot][column]. Returns an empty vector if `values` is null.
  std::vector<Lanes> pack_values(const double* values, int column_count) const;
  // Sets output[subject][column] for the subjects of a slot, unless `output` is null.
  void write_values(int slot, const Lanes& values, double* output, std::int64_t column_count,
                    int column) const {
    for (int lane = 0; output && lane < kLaneCount; ++lane)
      if (const int subject = get_subjects(slot)[lane]; subject >= 0)
        output[subject * column_count + column] = values[lane];
  }

 private:
  void build_batches(const std::vector<LaneAssignment>& assignments);

  std::vector<int> sources_;
  int source_count_;
  std::vector<Batch> batches_;
  std::vector<int> chunk_boundaries_;
  std::vector<std::int32_t> slot_subjects_, slot_sources_;  // [slot][lane]
};

}  // namespace gm
