// Materialises the scores of a block of rows and follows the definition, step by step.
#include "bench/verify/reference.h"

#include <mutex>

#include "bench/base/parallel.h"
#include "bench/problem/topk.h"
#include "bench/verify/limits.h"
#include "bench/verify/loss.h"
#include "bench/verify/product.h"

namespace sdpa {
namespace {

using Vector = Eigen::VectorXd;

constexpr std::int64_t kBlockRows = 64;

double squared(double x) { return x * x; }

std::span<double> row_of(Matrix& matrix, std::int64_t row) {
  return {matrix.data() + row * matrix.cols(), static_cast<std::size_t>(matrix.cols())};
}

void add_rows(const Matrix& rows, const KeySet& keys, Matrix& all) {
  std::int64_t first = 0;
  for (const KeyRange range : keys.ranges()) {
    all.middleRows(range.begin, range.size()) += rows.middleRows(first, range.size());
    first += range.size();
  }
}

// Neighbouring rows of a group, against the keys that any of them sees.
struct Block {
  std::int64_t first = 0;
  std::int64_t count = 0;
  KeySet keys;
};

// The rows of K or V that a block uses. They are copied only where they are not neighbours.
class Gathered {
 public:
  Gathered(const Matrix& all, const KeySet& keys) : all_(all), keys_(keys) {
    if (keys.ranges().size() < 2) return;
    copy_.resize(keys.size(), all.cols());
    std::int64_t row = 0;
    for (const std::int64_t key : keys.list()) copy_.row(row++) = all.row(key);
  }
  MatrixView rows() const {
    return keys_.ranges().size() > 1 ? copy_.middleRows(0, keys_.size())
                                     : all_.middleRows(keys_.hull().begin, keys_.size());
  }

 private:
  const Matrix& all_;
  const KeySet& keys_;
  Matrix copy_;
};

struct BlockKeys {
  std::vector<std::int64_t> list;
  Gathered k;
  Gathered v;
  Vector k_norms;
  Vector v_norms;
};

// What the forward pass leaves for the backward.
struct Weights {
  Matrix q;
  Matrix softmax;
  Matrix kept;   // dropout's factors, or empty
  Matrix doubt;  // what the weights of unknown fate would be if kept, or empty
  Matrix slope;  // the softcap's derivative, or empty
  Matrix used;   // the softmax after dropout
  Vector error;  // relative, of each row's weights
  Vector noise;  // the same for an honest kernel, on average
  Vector spread;
  Vector size;           // of the terms of each row's output and of their sum, in squares
  double underflow = 0;  // what that can add to the error of a row's output
};

// dK or dV, summed over blocks.
struct KeyGradient {
  Matrix values;
  std::vector<Terms> errors;
  Vector noise_squares;
  Vector doubt;
  double operand_squares = 0;

  KeyGradient(std::int64_t keys, std::int64_t width)
      : values(Matrix::Zero(keys, width)),
        errors(keys),
        noise_squares(Vector::Zero(keys)),
        doubt(Vector::Zero(keys)) {}

  void add(const KeyGradient& other) {
    values += other.values;
    for (std::size_t key = 0; key < errors.size(); ++key) errors[key].add(other.errors[key]);
    noise_squares += other.noise_squares;
    doubt += other.doubt;
    operand_squares += other.operand_squares;
  }
};

class GroupReference {
 public:
  GroupReference(const Case& c, const Tensors& inputs, const Group& group,
                 const ReferenceOptions& options)
      : c_(c),
        inputs_(inputs),
        group_(group),
        options_(options),
        dropout_(options.dropout),
        underflow_(std::max(
            underflow_error(options.accuracy == Accuracy::fp16 ? DType::fp16 : output_dtype_of(c)),
            c.alibi ? kVanishingWeight : 0)) {}

  Reference compute() {
    const std::int64_t rows = std::ssize(group_.rows);
    const std::int64_t keys = group_.gradients ? key_count() : 0;
    add_role(Role::out, c_.head_dim_v);
    add_role(Role::lse, 1);
    if (group_.gradients) add_role(Role::grad_q, c_.head_dim);
    KeyGradient dk(keys, c_.head_dim);
    KeyGradient dv(keys, c_.head_dim_v);
    const std::vector<Block> blocks = cut_into_blocks();
    const std::int64_t count = std::ssize(blocks);
    load_keys(blocks);
    std::mutex merging;
    const double cost = 0.2 * rows / std::max<std::int64_t>(count, 1) * most_keys(c_) *
                        (c_.head_dim + c_.head_dim_v);
    parallel_for(count, cost, [&](std::int64_t begin, std::int64_t end) {
      KeyGradient own_dk(keys, c_.head_dim);
      KeyGradient own_dv(keys, c_.head_dim_v);
      for (std::int64_t i = begin; i < end; ++i) {
        // Short and long causal rows take turns, so that the threads' shares are alike.
        const Block& block = blocks[i % 2 == 0 ? i / 2 : count - 1 - i / 2];
        const BlockKeys used = gather(block.keys);
        const Weights weights = forward(block, used);
        if (group_.gradients) backward(block, used, weights, own_dk, own_dv);
      }
      const std::scoped_lock lock(merging);
      dk.add(own_dk);
      dv.add(own_dv);
    });
    if (group_.gradients) {
      add_key_gradient(Role::grad_k, dk);
      add_key_gradient(Role::grad_v, dv);
    }
    return std::move(reference_);
  }

 private:
  std::int64_t key_count() const { return lengths_of(c_, group_.b).seq_kv; }

  // The rows of keys that no block uses are never touched.
  void load_keys(const std::vector<Block>& blocks) {
    std::vector<char> is_used(key_count());
    for (const Block& block : blocks) {
      for (const KeyRange range : block.keys.ranges())
        std::fill_n(is_used.begin() + range.begin, range.size(), 1);
    }
    const auto load_all = [&](Role role, Matrix& matrix, Vector& norms) {
      matrix.resize(key_count(), width_of(c_, role));
      norms.resize(key_count());
      for (std::int64_t key = 0; key < matrix.rows(); ++key) {
        if (is_used[key] == 0) continue;
        load_operand(c_, inputs_, role, group_.b, group_.kv_head, key, row_of(matrix, key),
                     options_.dequantisation);
        norms[key] = matrix.row(key).norm();
      }
    };
    load_all(Role::k, k_, k_norms_);
    load_all(Role::v, v_, v_norms_);
  }

  BlockKeys gather(const KeySet& keys) const {
    const std::vector<std::int64_t> list = keys.list();
    return {list, {k_, keys}, {v_, keys}, k_norms_(list), v_norms_(list)};
  }

  Matrix load_rows(Role role, const Block& block) const {
    const Tensor& tensor = inputs_.at(role);
    Matrix matrix(block.count, tensor.shape().size[3]);
    for (std::int64_t i = 0; i < block.count; ++i) {
      const auto [b, h, row] = group_.rows[block.first + i];
      if (role == Role::q) {
        load_operand(c_, inputs_, role, b, h, row, row_of(matrix, i), options_.dequantisation);
      } else {
        load(tensor.shape().dtype, tensor.row(b, h, row), matrix.cols(), row_of(matrix, i).data());
      }
    }
    return matrix;
  }

  void add_role(Role role, std::int64_t width) {
    const std::size_t rows = group_.rows.size();
    reference_[role] = {group_.rows, std::vector<double>(rows * width), std::vector<double>(rows),
                        std::vector<double>(rows)};
  }

  void set_limits(Role role, std::int64_t i, double limit, double honest, double doubt = 0) {
    ReferenceRows& rows = reference_.at(role);
    rows.limits[i] =
        limit + doubt + (options_.accuracy == Accuracy::exact ? 0 : kLossDeviations * honest);
    rows.honest[i] = honest + doubt;
  }

  KeySet seen_by(std::int64_t row) const {
    if (!options_.keys) return seen_keys(c_, inputs_, group_.b, row);
    const auto [begin, end] = options_.keys(band_of(c_, group_.b, row), key_count());
    KeySet keys(prefix_of(c_, group_.b));
    keys.append({std::max<std::int64_t>(begin, 0), std::min(end, key_count())});
    return c_.topk > 0 ? intersection_of(keys, seen_keys(c_, inputs_, group_.b, row)) : keys;
  }

  Eigen::Map<Matrix> values_of(Role role, const Block& block, std::int64_t width) {
    return {reference_.at(role).values.data() + block.first * width, block.count, width};
  }

  std::vector<Block> cut_into_blocks() const {
    const std::int64_t most = std::clamp<std::int64_t>((1 << 21) / c_.seq_kv, 1, kBlockRows);
    std::vector<Block> blocks;
    for (std::int64_t i = 0; i < std::ssize(group_.rows); ++i) {
      const std::int64_t row = group_.rows[i].row;
      const bool is_full = blocks.empty() || blocks.back().count == most;
      if (is_full || row != group_.rows[i - 1].row) {
        const KeySet keys = seen_by(row);
        if (is_full || has_sparse_rows(c_) ||
            band_of(c_, group_.b, row).begin > blocks.back().keys.hull().end) {
          blocks.push_back({i});
        }
        blocks.back().keys = union_of(blocks.back().keys, keys);
      }
      ++blocks.back().count;
    }
    return blocks;
  }

  // For each key of the block. −∞ where the row does not see it.
  std::vector<double> terms_of(RowIndex index, const Block& block, const BlockKeys& keys) const {
    std::vector<double> terms = bias_of(c_, inputs_, index, block.keys, options_.distance);
    const KeySet seen = seen_by(index.row);
    auto range = seen.ranges().begin();
    for (std::size_t j = 0; j < terms.size(); ++j) {
      while (range != seen.ranges().end() && range->end <= keys.list[j]) ++range;
      if (range == seen.ranges().end() || keys.list[j] < range->begin) terms[j] = -kInfinity;
    }
    return terms;
  }

  // Turns a row of scores into its softmax. Returns the largest score and the log-sum-exp.
  std::pair<double, double> normalise(RowIndex index, const std::vector<double>& terms,
                                      std::span<double> scores) const {
    const double sink =
        c_.sinks ? load(DType::fp32, inputs_.at(Role::sinks).row(index.h, 0, 0)) : -kInfinity;
    double top = sink;
    for (std::size_t j = 0; j < terms.size(); ++j) {
      scores[j] = terms[j] == -kInfinity ? -kInfinity : scores[j] + terms[j];
      if (scores[j] > top || std::isnan(scores[j])) top = scores[j];
    }
    if (top == -kInfinity) {
      std::ranges::fill(scores, 0);
      return {0, -kInfinity};
    }
    double sum = std::exp(sink - top);
    for (double& score : scores) {
      score = score == -kInfinity ? 0 : std::exp(score - top);
      sum += score;
    }
    for (double& score : scores) score /= sum;
    return {top, top + std::log(sum)};
  }

  void apply_dropout(const Block& block, const BlockKeys& used, Weights& w) const {
    const KeyRange hull = block.keys.hull();
    w.kept.resize(block.count, block.keys.size());
    std::vector<double> factors(hull.size());
    for (std::int64_t i = 0; i < block.count; ++i) {
      std::ranges::fill(factors, 1);
      dropout_(group_.rows[block.first + i], hull.begin, factors);
      for (std::int64_t j = 0; j < w.kept.cols(); ++j)
        w.kept(i, j) = factors[used.list[j] - hull.begin];
    }
    if (w.kept.hasNaN()) {
      w.doubt = w.kept.array().isNaN().select(w.softmax / (1 - c_.dropout), 0);
      w.kept = w.kept.array().isNaN().select(0, w.kept);
    }
    w.used.array() *= w.kept.array();
  }

  Weights forward(const Block& block, const BlockKeys& used) {
    const auto& [first, count, keys] = block;
    const double scale = scale_of(c_);
    Weights w{.q = load_rows(Role::q, block)};
    w.error = w.noise = w.spread = w.size = Vector::Zero(count);
    w.softmax = product_with_transposed(w.q, used.k.rows());
    w.softmax *= scale;
    if (c_.softcap > 0) {
      const Matrix squashed = (w.softmax / c_.softcap).array().tanh();
      w.slope = 1 - squashed.array().square();
      w.softmax = c_.softcap * squashed;
    }
    const double longest_key = keys.size() > 0 ? used.k_norms.maxCoeff() : 0;
    ReferenceRows& lse = reference_.at(Role::lse);
    for (std::int64_t i = 0; i < count; ++i) {
      const RowIndex index = group_.rows[first + i];
      const auto [top, log_sum] =
          normalise(index, terms_of(index, block, used), row_of(w.softmax, i));
      const double reach = score_reach(c_, std::abs(scale) * w.q.row(i).norm() * longest_key, top) +
                           alibi_reach(c_, inputs_, index);
      // An absorbed row is the mean of V. Only the check that is named for it asks for that.
      const bool exact = top < -kAbsorbed && c_.mask_pattern == MaskPattern::lowest_row;
      w.error[i] = weight_error(c_, reach + (exact ? 0 : std::abs(top)));
      w.noise[i] = weight_noise(c_, reach + (exact ? 0 : std::abs(top)), top);
      lse.values[first + i] = log_sum;
      lse.limits[first + i] =
          weight_error(c_, reach + std::abs(top)) + accumulation_error(keys.size());
    }
    if (options_.accuracy != Accuracy::exact && keys.size() > 0) {
      const Vector loss = kLossShare * loss_of(options_.accuracy, scale, w.q, used.k.rows(),
                                               used.v.rows(), w.softmax);
      for (std::int64_t i = 0; i < count; ++i) {
        w.noise[i] = std::hypot(w.noise[i], loss[i]);
        lse.limits[first + i] += kLossDeviations * loss[i];
      }
    }
    w.used = w.softmax;
    if (dropout_) apply_dropout(block, used, w);

    auto out = values_of(Role::out, block, c_.head_dim_v);
    out = product(w.used, used.v.rows());
    const Vector& norms = used.v_norms;
    const double floor = underflow_ * (std::sqrt(c_.head_dim_v) + norms.norm());
    w.underflow = floor;
    for (std::int64_t i = 0; i < count; ++i) {
      Terms terms;
      for (std::int64_t j = 0; j < keys.size(); ++j) terms.add(w.used(i, j) * norms[j]);
      const double norm = out.row(i).norm();
      // A query with a NaN that sees no key may give NaN or zeros.
      if (terms.sum == 0 && w.q.row(i).hasNaN()) {
        for (const Role role : {Role::out, Role::lse}) set_limits(role, first + i, kInfinity, 0);
        continue;
      }
      w.spread[i] = terms.spread(norm);
      w.size[i] = std::sqrt(terms.squares + norm * norm);
      set_limits(Role::out, first + i,
                 w.error[i] * w.spread[i] + accumulation_error(keys.size()) * norm + floor,
                 std::hypot(w.noise[i] * w.size[i], accumulation_noise(keys.size()) * norm,
                            floor / kRoundings),
                 w.doubt.size() > 0 ? w.doubt.row(i).dot(norms) : 0);
    }
    return w;
  }

  // What a row's weights of unknown fate could add to dK and dV. Returns the same for its dQ.
  double spread_doubt(const BlockKeys& used, const Weights& w, std::int64_t i, double dout_norm,
                      KeyGradient& dk, KeyGradient& dv) const {
    if (w.doubt.size() == 0) return 0;
    const Vector doubt = w.doubt.row(i);
    const Vector ds =
        std::abs(scale_of(c_)) * dout_norm *
        (doubt.cwiseProduct(used.v_norms) + doubt.dot(used.v_norms) * w.softmax.row(i).transpose());
    dk.doubt(used.list) += ds * w.q.row(i).norm();
    dv.doubt(used.list) += doubt * dout_norm;
    return ds.dot(used.k_norms);
  }

  void backward(const Block& block, const BlockKeys& used, const Weights& w, KeyGradient& dk,
                KeyGradient& dv) {
    const auto& [first, count, keys] = block;
    const double scale = scale_of(c_);
    const MatrixView k = used.k.rows();
    const Matrix dout = load_rows(Role::grad_out, block);
    const Vector delta =
        dout.cwiseProduct(values_of(Role::out, block, c_.head_dim_v)).rowwise().sum();
    Matrix dp = product_with_transposed(dout, used.v.rows());
    if (dropout_) dp.array() *= w.kept.array();
    Matrix ds = scale * w.softmax.cwiseProduct(dp.colwise() - delta);
    if (c_.softcap > 0) ds.array() *= w.slope.array();

    auto dq = values_of(Role::grad_q, block, c_.head_dim);
    dq = product(ds, k);
    add_rows(product_of_transposed(ds, w.q), keys, dk.values);
    add_rows(product_of_transposed(w.used, dout), keys, dv.values);
    dk.operand_squares += w.q.squaredNorm();
    dv.operand_squares += dout.squaredNorm();

    // An error in delta, which comes from the rounded output, moves dQ along the mean key.
    const Matrix mean_key = product(w.softmax, k);
    const double own_floor =
        underflow_ * (std::sqrt(c_.head_dim) + k.norm() * (1 + std::abs(scale)));
    for (std::int64_t i = 0; i < count; ++i) {
      const double q_norm = w.q.row(i).norm();
      const double dout_norm = dout.row(i).norm();
      const double delta_size =
          std::abs(delta[i]) + dout_norm * w.spread[i] / std::sqrt(c_.head_dim_v);
      const double delta_rms =
          std::hypot(delta[i], dout_norm * w.size[i] / std::sqrt(c_.head_dim_v));
      Terms terms;
      double noise_squares = 0;
      for (std::int64_t j = 0; j < keys.size(); ++j) {
        // A dP whose terms cancel keeps their rounding. That counts only where delta is tiny too.
        const double dp_rounding =
            kFp32Roundoff * dout_norm * used.v_norms[j] * (dropout_ ? w.kept(i, j) : 1);
        const double ds_noise =
            squared(scale * w.softmax(i, j)) *
            std::max(squared(w.noise[i]) * (squared(dp(i, j)) + squared(delta_rms)),
                     squared(kRmsRounding * dp_rounding));
        noise_squares += ds_noise * squared(used.k_norms[j]);
        dk.noise_squares[used.list[j]] += ds_noise * squared(q_norm);
        dv.noise_squares[used.list[j]] += squared(w.noise[i] * w.used(i, j) * dout_norm);
        const double ds_size =
            std::abs(scale) * w.softmax(i, j) *
            std::max(std::abs(dp(i, j)) + delta_size, 2 * dp_rounding / w.error[i]);
        terms.add(ds_size * used.k_norms[j]);
        dk.errors[used.list[j]].add(w.error[i] * ds_size * q_norm);
        dv.errors[used.list[j]].add(w.error[i] * w.used(i, j) * dout_norm);
      }
      const double norm = dq.row(i).norm();
      const double delta_floor = dout_norm * w.underflow / std::sqrt(c_.head_dim_v);
      const double floor = own_floor + std::abs(scale) * delta_floor * mean_key.row(i).norm();
      const double shared = std::abs(scale) * delta_size * mean_key.row(i).norm() / kDeviations;
      noise_squares += squared(w.noise[i]) *
                       (squared(norm) + squared(scale * delta_rms) * mean_key.row(i).squaredNorm());
      set_limits(
          Role::grad_q, first + i,
          w.error[i] * terms.spread(norm + shared) + accumulation_error(keys.size()) * norm + floor,
          std::hypot(std::sqrt(noise_squares), accumulation_noise(keys.size()) * norm,
                     floor / kRoundings),
          spread_doubt(used, w, i, dout_norm, dk, dv));
    }
  }

  void add_key_gradient(Role role, const KeyGradient& gradient) {
    const Matrix& values = gradient.values;
    ReferenceRows& rows = reference_[role];
    rows.values.assign(values.data(), values.data() + values.size());
    rows.limits.resize(values.rows());
    rows.honest.resize(values.rows());
    const double noise = std::hypot(weight_noise(c_, 0, 0), accumulation_noise(group_.rows.size()));
    const double operands = std::sqrt(gradient.operand_squares) * (1 + std::abs(scale_of(c_)));
    const double floor = underflow_ * (std::sqrt(values.cols()) + operands);
    for (std::int64_t key = 0; key < values.rows(); ++key) {
      const double norm = values.row(key).norm();
      rows.index.push_back({group_.b, group_.kv_head, key});
      set_limits(
          role, key,
          gradient.errors[key].spread(weight_error(c_, 0) * norm) +
              accumulation_error(group_.rows.size()) * norm + floor,
          std::hypot(std::sqrt(gradient.noise_squares[key]), noise * norm, floor / kRoundings),
          gradient.doubt[key]);
    }
  }

  const Case& c_;
  const Tensors& inputs_;
  const Group& group_;
  const ReferenceOptions& options_;
  const Dropout& dropout_;
  double underflow_;
  Matrix k_;
  Matrix v_;
  Vector k_norms_;
  Vector v_norms_;
  Reference reference_;
};

}  // namespace

void ReferenceRows::append(const ReferenceRows& more) {
  const auto join = [](auto& to, const auto& from) {
    to.insert(to.end(), from.begin(), from.end());
  };
  join(index, more.index);
  join(values, more.values);
  join(limits, more.limits);
  join(honest, more.honest);
}

ReferenceRows ReferenceRows::only(const std::function<bool(RowIndex)>& keep) const {
  ReferenceRows kept;
  for (std::size_t i = 0; i < index.size(); ++i) {
    if (keep(index[i]))
      kept.append({{index[i]}, {row(i).begin(), row(i).end()}, {limits[i]}, {honest[i]}});
  }
  return kept;
}

Reference compute_reference(const Case& c, const Tensors& inputs, const std::vector<Group>& groups,
                            const ReferenceOptions& options) {
  // A large group spreads its own rows over the cores, and the others share them.
  const double key_cost = 0.2 * most_keys(c) * (c.head_dim + c.head_dim_v);
  const auto is_large = [&](const Group& group) {
    return groups.size() == 1 || group.rows.size() * key_cost > 1e8;
  };
  std::vector<Reference> parts(groups.size());
  const auto compute = [&](std::size_t i, bool large) {
    if (is_large(groups[i]) != large) return;
    parts[i] = GroupReference(c, inputs, groups[i], options).compute();
  };
  for (std::size_t i = 0; i < groups.size(); ++i) compute(i, true);
  double cost = 0;
  for (const Group& group : groups) {
    const double row_cost = (key_cost + 20.0 * c.seq_kv) * (group.gradients ? 3 : 1);
    cost += ((group.rows.size() + 10) * row_cost + 1e4) / groups.size();
  }
  parallel_for(std::ssize(groups), cost, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) compute(i, false);
  });

  Reference reference;
  for (const Reference& part : parts) {
    for (const auto& [role, rows] : part) reference[role].append(rows);
  }
  return reference;
}

}  // namespace sdpa
