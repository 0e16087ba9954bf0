#include "bench/verify/gradient_sums.h"

#include <fmt/format.h>

#include <Eigen/Core>
#include <vector>

#include "bench/base/parallel.h"
#include "bench/problem/alibi.h"
#include "bench/problem/mask.h"
#include "bench/verify/limits.h"
#include "bench/verify/subject.h"

namespace sdpa {
namespace {

using Columns = Eigen::ArrayXd;

// The errors of many terms add in squares, and stay close to that root. In fewer, both sides could
// cancel by chance and leave nothing to measure the errors by.
constexpr std::int64_t kFewestTerms = 64;
constexpr double kSumDeviations = 2;

// One side of an identity: an input's rows times an output's, summed by column.
struct Side {
  Side(const Tensor& in, const Tensor& out)
      : Side(in.shape().dtype, out.shape().dtype, in.shape().size[3]) {}
  Side(DType in, DType out, std::int64_t width)
      : input_dtype(in),
        output_dtype(out),
        input(width),
        output(width),
        sums(Columns::Zero(width)),
        input_squares(sums) {}

  void add(const std::byte* input_row, const std::byte* output_row) {
    load(input_dtype, input_row, input.size(), input.data());
    load(output_dtype, output_row, output.size(), output.data());
    sums += input * output;
    squares += (input * output).square().sum();
    input_squares += input.square();
    longest_squared = std::max(longest_squared, input.square().sum());
  }

  DType input_dtype, output_dtype;
  Columns input, output;  // the latest rows
  Columns sums;
  Columns input_squares;
  double squares = 0;          // of all terms
  double longest_squared = 0;  // of the input's rows
};

struct Balance {
  double difference = 0;
  double limit = 0;
};

struct GroupSums {
  Balance values;  // of dV against the output
  Balance keys;    // of dK against dQ
  bool telling = true;
};

// The largest finite term that the mask adds to a score.
double largest_term(const Case& c, const Tensors& inputs) {
  if (c.mask == MaskKind::none || mask_dtype_of(c) == DType::boolean) return 0;
  const Tensor& mask = inputs.at(Role::mask);
  const Extents& size = mask.shape().size;
  std::vector<double> terms(size[3]);
  double largest = 0;
  for (std::int64_t row = 0; row < mask.shape().rows(); ++row) {
    load_terms(mask, row / size[2] / size[1], row / size[2] % size[1], row % size[2], 0, terms);
    for (const double term : terms) {
      if (std::isfinite(term)) largest = std::max(largest, std::abs(term));
    }
  }
  return largest;
}

// `error` is the relative error of a term. `cancelled` is the squares of what the terms would be,
// had no differences been taken in making them.
Balance balance_of(const Case& c, const Side& rows, const Side& keys, double error,
                   double cancelled) {
  const double spread = kSumDeviations * std::sqrt(rows.squares + keys.squares + cancelled) +
                        rows.sums.matrix().norm();
  const double operands = std::sqrt((rows.input_squares * keys.input_squares).sum()) +
                          std::sqrt(rows.input_squares.sum() + keys.input_squares.sum());
  return {(rows.sums - keys.sums).matrix().norm(),
          error * spread +
              underflow_error(output_dtype_of(c)) * operands * (1 + std::abs(scale_of(c)))};
}

GroupSums sums_of(const Case& c, const Tensors& inputs, const Tensors& outputs, std::int64_t b,
                  std::int64_t kv_head, double mask_term, Accuracy accuracy) {
  const auto [seq_q, seq_kv] = lengths_of(c, b);
  const std::int64_t heads = c.heads / c.kv_heads;
  const std::int64_t terms = heads * seq_q + seq_kv;
  if (seq_q == 0 || terms * std::min(c.head_dim, c.head_dim_v) < kFewestTerms) return {};

  Side q(inputs.at(Role::q), outputs.at(Role::grad_q));
  Side k(inputs.at(Role::k), outputs.at(Role::grad_k));
  Side v(inputs.at(Role::v), outputs.at(Role::grad_v));
  Side dout(inputs.at(Role::grad_out), outputs.at(Role::out));
  for (std::int64_t h = kv_head * heads; h < (kv_head + 1) * heads; ++h) {
    for (std::int64_t row = 0; row < seq_q; ++row) {
      q.add(inputs.at(Role::q).row(b, h, row), outputs.at(Role::grad_q).row(b, h, row));
      dout.add(inputs.at(Role::grad_out).row(b, h, row), outputs.at(Role::out).row(b, h, row));
    }
  }
  // dS is P times dP less a row's mean. dV shows how large P times dP is for each key.
  const Columns mean_q_squares = q.input_squares / static_cast<double>(heads * seq_q);
  double cancelled = 0;
  for (std::int64_t key = 0; key < seq_kv; ++key) {
    const auto row_of = [&](Role role) {
      return inputs.at(role).bytes().data() + key_offset(c, inputs, role, b, kv_head, key);
    };
    k.add(row_of(Role::k), outputs.at(Role::grad_k).row(b, kv_head, key));
    v.add(row_of(Role::v), outputs.at(Role::grad_v).row(b, kv_head, key));
    cancelled += v.output.square().sum() * v.input.square().mean() *
                 (k.input.square() * mean_q_squares).sum();
  }

  const double scale = std::abs(scale_of(c));
  const double bound = scale * std::sqrt(q.longest_squared * k.longest_squared);
  double slope = 0;
  for (std::int64_t h = kv_head * heads; h < (kv_head + 1) * heads; ++h)
    slope = std::max(slope, slope_of(c, inputs, h));
  const double bias = mask_term + slope * std::max(seq_q, seq_kv);
  const double error = weight_error(c, score_reach(c, bound, bound) + bound + bias) +
                       accumulation_error(terms) +
                       kRoundings * unit_roundoff(accuracy) * (1 + bound);
  return {balance_of(c, dout, v, error, 0), balance_of(c, q, k, error, scale * scale * cancelled),
          error * kSumDeviations < 0.5};
}

void require_balance(const GroupSums& sums, std::int64_t b, std::int64_t kv_head) {
  const auto require = [&](const Balance& balance, const char* sides) {
    if (balance.difference <= balance.limit && std::isfinite(balance.difference)) return;
    throw Wrong(fmt::format(
        "in batch {}, key head {}, {} should be equal, and differ by {:.3g} times the limit", b,
        kv_head, sides, std::abs(balance.difference / balance.limit)));
  };
  require(sums.values, "the sums of v·dv over all keys and of dout·out over all rows");
  require(sums.keys, "the sums of k·dk over all keys and of q·dq over all rows");
}

}  // namespace

void require_gradient_sums(const Case& c, const Tensors& inputs, const Tensors& outputs,
                           std::int64_t b, std::int64_t kv_head, Accuracy accuracy) {
  require_balance(sums_of(c, inputs, outputs, b, kv_head, largest_term(c, inputs), accuracy), b,
                  kv_head);
}

bool require_gradient_sums(const Case& c, const Tensors& inputs, const Tensors& outputs,
                           Accuracy accuracy) {
  const double mask_term = largest_term(c, inputs);
  std::vector<GroupSums> groups(c.batch * c.kv_heads);
  const std::int64_t rows = c.heads / c.kv_heads * c.seq_q + c.seq_kv;
  const double cost = 2.0 * rows * c.head_dim;
  parallel_for(std::ssize(groups), cost, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      groups[i] = sums_of(c, inputs, outputs, i / c.kv_heads, i % c.kv_heads, mask_term, accuracy);
    }
  });
  for (std::int64_t i = 0; i < std::ssize(groups); ++i)
    require_balance(groups[i], i / c.kv_heads, i % c.kv_heads);
  return std::ranges::all_of(groups, &GroupSums::telling);
}

}  // namespace sdpa
