// Attention and its gradients in float64, for chosen rows, each with the limit on its error.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "bench/problem/inputs.h"
#include "bench/problem/operands.h"
#include "bench/results/accuracy.h"
#include "bench/verify/bias.h"
#include "bench/verify/sample.h"

namespace sdpa {

struct ReferenceRows {
  std::vector<RowIndex> index;
  std::vector<double> values;  // the rows, one after another
  std::vector<double> limits;  // on the Euclidean norm of each row's error; infinite: anything goes
  std::vector<double> honest;  // that norm for an honest kernel, on average; 0 for a log-sum-exp

  std::span<const double> row(std::size_t i) const {
    const std::size_t width = values.size() / index.size();
    return std::span(values).subspan(i * width, width);
  }
  void append(const ReferenceRows& more);
  ReferenceRows only(const std::function<bool(RowIndex)>& keep) const;
};

// By output role.
using Reference = std::map<Role, ReferenceRows>;

// Multiplies a row's weights, from key `first` on, by what dropout leaves of each. NaN stands for
// a weight whose fate is unknown: it counts as dropped, and the limits allow for its being kept.
using Dropout = std::function<void(RowIndex, std::int64_t first, std::span<double> factors)>;

struct ReferenceOptions {
  Dropout dropout;
  Accuracy accuracy = Accuracy::exact;
  // To reproduce a mistake: a row's band, from the right one and from seq_kv; and ALiBi's distance.
  std::function<KeyRange(KeyRange, std::int64_t)> keys;
  Distance distance;
  Dequantisation dequantisation;
};

Reference compute_reference(const Case& c, const Tensors& inputs, const std::vector<Group>& groups,
                            const ReferenceOptions& options = {});

}  // namespace sdpa
