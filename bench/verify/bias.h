// What ALiBi and the mask add to a row's scores.
#pragma once

#include <functional>
#include <vector>

#include "bench/problem/key_set.h"
#include "bench/problem/roles.h"
#include "bench/verify/sample.h"

namespace sdpa {

// What a slope is multiplied by, from the diagonal less the key. Empty: its absolute value.
using Distance = std::function<double(std::int64_t)>;

// For each of these keys. −∞ where the mask hides one.
std::vector<double> bias_of(const Case& c, const Tensors& inputs, RowIndex index,
                            const KeySet& keys, const Distance& distance = {});

// The size at which a kernel may round a row's ALiBi terms. Many take them as the slope times the
// key's position, less the same for the diagonal.
double alibi_reach(const Case& c, const Tensors& inputs, RowIndex index);

}  // namespace sdpa
