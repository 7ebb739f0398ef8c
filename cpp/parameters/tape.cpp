#include "parameters/tape.hpp"

#include <algorithm>
#include <cmath>

namespace gm {

Tape::Node Tape::input() { return append_node(Op::kInput, input_count_++, 0, 0); }

Tape::Node Tape::add(Node a, Node b) {
  if (is_constant(a, 0)) return b;
  return is_constant(b, 0) ? a : append_operation(Op::kAdd, std::min(a, b), std::max(a, b));
}

Tape::Node Tape::sub(Node a, Node b) {
  if (is_constant(b, 0)) return a;
  if (a == b) return constant(0);
  const Instruction sum = instructions_[a];
  if (sum.op == Op::kAdd && (sum.a == b || sum.b == b)) return sum.a + sum.b - b;
  return append_operation(Op::kSub, a, b);
}

Tape::Node Tape::mul(Node a, Node b) {
  if (is_constant(a, 0) || is_constant(b, 1)) return a;
  return is_constant(b, 0) || is_constant(a, 1) ? b
                                                : append_operation(Op::kMul, std::min(a, b), std::max(a, b));
}

Tape::Node Tape::div(Node a, Node b) {
  if (is_constant(a, 0) || is_constant(b, 1)) return a;
  const Instruction product = instructions_[a];
  if (product.op == Op::kMul && (product.a == b || product.b == b)) return product.a + product.b - b;
  return append_operation(Op::kDiv, a, b);
}

Tape::Node Tape::apply(Op op, Node a) {
  const Instruction inner = instructions_[a];
  return op == Op::kSqrt && inner.op == Op::kMul && inner.a == inner.b ? inner.a : append_operation(op, a, a);
}

Tape::Node Tape::append_operation(Op op, Node a, Node b) {
  if (instructions_[a].op == Op::kConstant && instructions_[b].op == Op::kConstant) {
    const double value = compute_operation(op, instructions_[a].value, instructions_[b].value);
    if (!std::isnan(value)) return constant(value);
  }
  return append_node(op, a, b, 0);
}

Tape::Node Tape::append_node(Op op, Node a, Node b, double value) {
  const auto [entry, inserted] = node_cache_.try_emplace({op, a, b, value}, size());
  if (inserted) instructions_.push_back({op, a, b, value});
  return entry->second;
}

double Tape::compute_operation(Op op, double a, double b) {
  switch (op) {
    case Op::kAdd:
      return a + b;
    case Op::kSub:
      return a - b;
    case Op::kMul:
      return a * b;
    case Op::kDiv:
      return a / b;
    case Op::kSqrt:
      return std::sqrt(a);
    case Op::kSin:
      return std::sin(a);
    case Op::kCos:
      return std::cos(a);
    case Op::kTanh:
      return std::tanh(a);
    case Op::kExp:
      return std::exp(a);
    default:
      return std::log(a);
  }
}

void Tape::run_backward(const double* values, double* adjoints, double* inputs) const {
  for (int node = size() - 1; node >= 0; --node) {
    const auto [op, a, b, unused] = instructions_[node];
    const double d = adjoints[node], value = values[node];
    if (op == Op::kInput) inputs[a] = d;
    if (d == 0) continue;
    switch (op) {
      case Op::kAdd:
        adjoints[a] += d, adjoints[b] += d;
        break;
      case Op::kSub:
        adjoints[a] += d, adjoints[b] -= d;
        break;
      case Op::kMul:
        adjoints[a] += d * values[b], adjoints[b] += d * values[a];
        break;
      case Op::kDiv:
        adjoints[a] += d / values[b], adjoints[b] -= d * value / values[b];
        break;
      case Op::kSqrt:
        adjoints[a] += d / (2 * value);
        break;
      case Op::kSin:
        adjoints[a] += d * std::cos(values[a]);
        break;
      case Op::kCos:
        adjoints[a] -= d * std::sin(values[a]);
        break;
      case Op::kTanh:
        adjoints[a] += d * (1 - value * value);
        break;
      case Op::kExp:
        adjoints[a] += d * value;
        break;
      case Op::kLog:
        adjoints[a] += d / values[a];
        break;
      default:
        break;
    }
  }
}

}  // namespace gm
