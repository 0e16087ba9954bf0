// Backends draw their own dropout masks, so the mask is read from outside: where a key's value is
// a unit vector and the others' are zero, one column of the output shows whether it was dropped.
#pragma once

#include <string>
#include <vector>

#include "bench/verify/reference.h"
#include "bench/verify/subject.h"

namespace sdpa {

// The masks that some calls showed. Call i shows the i-th run of head_dim_v of `keys`.
struct ShownMask {
  std::vector<std::int64_t> keys;
  std::vector<Tensor> outputs;

  // What the output holds for keys[slot].
  double shown(RowIndex index, std::size_t slot) const;
};

// A row's weights of these keys, where Q = 0. All zero where a mask's terms leave them uncertain.
std::vector<double> plain_weights(const Case& c, const Tensors& inputs, RowIndex index,
                                  const std::vector<std::int64_t>& keys);

// Throws Wrong unless the masks have the case's rate and scale and are independent. `other` is from
// the first keys with another seed. Returns the factor by which the backend scales what it keeps.
double test_dropout(const Case& c, const Tensors& inputs, const ShownMask& mask,
                    const ShownMask& other);

inline constexpr double kShownValue = 256;  // lifts a small weight out of fp16's subnormals

class DropoutProbe {
 public:
  // Throws Wrong.
  DropoutProbe(const Case& c, Tensors inputs, const Subject& subject);

  // Reads the masks anew, after another mask or other lengths have changed which keys are seen.
  void read_again(Tensors inputs, const Subject& subject);

  // Whether the same seed gave the same mask.
  bool repeats() const { return repeats_; }
  std::string summary() const;

  // Changes V so that the output depends only on keys whose fate will be known, runs the backend,
  // and returns its outputs.
  Tensors run(Tensors& inputs, const Subject& subject);
  // The mask of that run.
  Dropout dropout(const Tensors& inputs) const;
  bool knows(std::int64_t key) const;

 private:
  void read_masks(Tensors& inputs, const Subject& subject);
  Tensor show(Tensors& inputs, std::size_t call, std::uint64_t seed, const Subject& subject) const;
  void write_units(Tensors& inputs, std::size_t call) const;

  const Case& case_;
  ShownMask mask_;
  bool repeats_ = false;
  double factor_ = 1;
};

}  // namespace sdpa
