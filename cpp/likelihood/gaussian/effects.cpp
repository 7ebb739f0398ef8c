#include "likelihood/gaussian/effects.hpp"

namespace gm {

EffectSampler::EffectSampler(const Panel& panel, const GaussianShape& shape)
    : panel_(panel), shape_(shape), roots_(shape.random_count * shape.random_count, shape.class_count) {
  const int q = shape.random_count;
  theta_entry_.resize(panel.max_row_count * kLaneCount);
  residual_.resize(panel.max_row_count), weight_.resize(panel.max_row_count);
  root_.resize(q * q), precision_.resize(packed_size(q));
  for (auto* values : {&loading_, &standardized_, &effect_}) values->resize(q);
}

const SumsOfSquares& EffectSampler::draw_effects(const Vector& phi, const std::int32_t* labels,
                                                 RandomStream& random) {
  const int q = shape_.random_count;
  for (int k = 0; q && k < shape_.class_count; ++k) {
    const EigenDecomposition decomposition(unpack_symmetric(&phi[k * shape_.width + shape_.psi_offset], q));
    for (int b = 0; b < q; ++b)
      roots_.col(k).segment(b * q, q) =
          decomposition.vectors.col(b) * std::sqrt(std::abs(decomposition.values[b]));
  }
  squares_.sum.setZero(phi.size()), squares_.count.setZero(phi.size());
  int slot = 0;
  for (const PanelBatch& batch : panel_.batches)
    for (int d = 0; d < batch.depth; ++d) {
      const std::int32_t* subjects = panel_.partition->get_subjects(slot++);
      gather_parameters(batch, d, subjects, phi, labels);
      draw_slot(batch, random);
      add_squares(batch, subjects);
    }
  return squares_;
}

// Sets the residuals, the residual precisions and the root of Psi in each lane from the class of its subject.
void EffectSampler::gather_parameters(const PanelBatch& batch, int d, const std::int32_t* subjects,
                                      const Vector& phi, const std::int32_t* labels) {
  const int n = batch.row_count, p = shape_.fixed_count, element_count = static_cast<int>(roots_.rows());
  for (int lane = 0; lane < kLaneCount; ++lane) {
    const int subject = subjects[lane], k = subject < 0 ? 0 : labels[subject];
    root_offset_[lane] = k * element_count, row_offset_[lane] = k * shape_.width;
  }
  for (int element = 0; element < element_count; ++element)
    root_[element] = gather(roots_.data() + element, root_offset_);
  const Lanes* x = batch.x + (panel_.has_subject_x ? d * n * p : 0);
  for (int t = 0; t < n; ++t) {
    std::int32_t* entry = &theta_entry_[t * kLaneCount];
    for (int lane = 0; lane < kLaneCount; ++lane)
      entry[lane] = row_offset_[lane] + shape_.theta_offset +
                    (shape_.by_occasion ? batch.occasion[t * kLaneCount + lane] : 0);
    residual_[t] = batch.y[d * n + t];
    weight_[t] = t && !shape_.by_occasion ? weight_[0] : 1.0 / gather(phi.data(), entry);
  }
  for (int j = 0; j < p; ++j) {
    const Lanes beta = gather(phi.data() + shape_.beta_offset + j, row_offset_);
    for (int t = 0; t < n; ++t) residual_[t] -= x[t * p + j] * beta;
  }
}

// With b = R s and U = Z R, s has precision I + U' W U = C C' and mean (C C')^-1 U' W r.
void EffectSampler::draw_slot(const PanelBatch& batch, RandomStream& random) {
  const int q = shape_.random_count;
  Lanes *c = precision_.data(), *s = standardized_.data();
  for (int a = 0; a < q; ++a) {
    s[a] = 0.0;
    for (int b = 0; b <= a; ++b) c[packed_index(a, b)] = a == b ? 1.0 : 0.0;
  }
  for (int t = 0; t < batch.dense_count; ++t)
    for (int a = 0; a < q; ++a) {
      loading_[a] = 0.0;
      for (int b = 0; b < q; ++b) loading_[a] += batch.z[t * q + b] * root_[a * q + b];
      const Lanes weighted = loading_[a] * weight_[t];
      s[a] += weighted * residual_[t];
      for (int b = 0; b <= a; ++b) c[packed_index(a, b)] += weighted * loading_[b];
    }
  for (int a = 0; a < q; ++a) {  // C, with its diagonal inverted, and C^-1 U' W r
    for (int b = 0; b <= a; ++b) {
      Lanes element = c[packed_index(a, b)];
      for (int m = 0; m < b; ++m) element -= c[packed_index(a, m)] * c[packed_index(b, m)];
      c[packed_index(a, b)] = a == b ? 1.0 / sqrt(element) : element * c[packed_index(b, b)];
    }
    for (int b = 0; b < a; ++b) s[a] -= c[packed_index(a, b)] * s[b];
    s[a] *= c[packed_index(a, a)];
  }
  for (int a = q - 1; a >= 0; --a) {
    for (int lane = 0; lane < kLaneCount; ++lane) s[a][lane] += random.normal();
    for (int b = a + 1; b < q; ++b) s[a] -= c[packed_index(b, a)] * s[b];
    s[a] *= c[packed_index(a, a)];
  }
  for (int b = 0; b < q; ++b) {
    effect_[b] = 0.0;
    for (int a = 0; a < q; ++a) effect_[b] += root_[a * q + b] * s[a];
    for (int t = 0; t < batch.dense_count; ++t) residual_[t] -= batch.z[t * q + b] * effect_[b];
  }
}

void EffectSampler::add_squares(const PanelBatch& batch, const std::int32_t* subjects) {
  double *sum = squares_.sum.data(), *count = squares_.count.data();
  for (int lane = 0; lane < kLaneCount; ++lane) {
    if (subjects[lane] < 0) continue;
    for (int a = 0, entry = row_offset_[lane] + shape_.psi_offset; a < shape_.random_count; ++a)
      for (int b = 0; b <= a; ++b, ++entry) sum[entry] += effect_[a][lane] * effect_[b][lane], ++count[entry];
    for (int t = 0; t < batch.row_count; ++t) {
      const int entry = theta_entry_[t * kLaneCount + lane];
      sum[entry] += residual_[t][lane] * residual_[t][lane];
      count[entry] += shape_.by_occasion ? 1
                      : t                ? 0
                                         : batch.visit_count[lane];  // QR reduction changes the row count
    }
  }
}

}  // namespace gm
