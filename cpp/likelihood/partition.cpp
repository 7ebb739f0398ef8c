#include "likelihood/partition.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace gm {
namespace {

constexpr int kSlotsPerChunk = 2048;
constexpr std::size_t kDefaultDepth = 64;

}  // namespace

SubjectPartition::SubjectPartition(std::vector<int> sources, int source_count)
    : sources_(std::move(sources)), source_count_(source_count) {
  if (sources_.empty() || std::ranges::min(sources_) < 0 || std::ranges::max(sources_) >= source_count)
    throw std::invalid_argument("sources must be a nonempty list of indices below source_count");
  std::vector<LaneAssignment> assignments;
  for (std::span<const int> remaining = sources_; !remaining.empty();) {
    const std::size_t depth = std::min(kDefaultDepth, (remaining.size() + kLaneCount - 1) / kLaneCount);
    for (std::span<const int>& lane : assignments.emplace_back()) {
      lane = remaining.first(std::min(depth, remaining.size()));
      remaining = remaining.subspan(lane.size());
    }
  }
  build_batches(assignments);
}

SubjectPartition::SubjectPartition(const SubjectPartition& other,
                                   const std::vector<LaneAssignment>& assignments)
    : sources_(other.sources_), source_count_(other.source_count_) {
  build_batches(assignments);
}

void SubjectPartition::build_batches(const std::vector<LaneAssignment>& assignments) {
  std::vector<int> subject_indices(source_count_);
  for (int subject = 0; subject < subject_count(); ++subject) subject_indices[sources_[subject]] = subject;
  for (const LaneAssignment& lanes : assignments) {
    if (batches_.empty() || slot_count() - batches_[chunk_boundaries_.back()].first_slot >= kSlotsPerChunk)
      chunk_boundaries_.push_back(static_cast<int>(batches_.size()));
    batches_.push_back({slot_count(), static_cast<int>(lanes[0].size())});
    for (std::size_t d = 0; d < lanes[0].size(); ++d)
      for (const std::span<const int> lane : lanes) {
        const bool is_used = d < lane.size();
        slot_sources_.push_back(is_used ? lane[d] : lane.empty() ? lanes[0][0] : lane[0]);
        slot_subjects_.push_back(is_used ? subject_indices[lane[d]] : -1);
      }
  }
  chunk_boundaries_.push_back(static_cast<int>(batches_.size()));
}

std::vector<Lanes> SubjectPartition::pack_values(const double* values, int column_count) const {
  const std::int64_t width = column_count;
  std::vector<Lanes> packed(values ? slot_count() * width : 0);
  for (int slot = 0; values && slot < slot_count(); ++slot)
    for (int lane = 0; lane < kLaneCount; ++lane)
      for (int j = 0; j < width; ++j)
        packed[slot * width + j][lane] = values[get_sources(slot)[lane] * width + j];
  return packed;
}

}  // namespace gm
