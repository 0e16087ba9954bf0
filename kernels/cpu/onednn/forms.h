// The ways in which one case can be put to oneDNN. Which is fastest depends on the shape.
#pragma once

#include <string>
#include <vector>

#include "kernels/common/problem.h"

namespace sdpa::kernels::onednn {

// oneDNN's pattern for causality from indices is left out: on the CPU it has no fused kernel, and
// takes several times as long as a bias.
enum class Masking : std::uint8_t {
  bias,   // one tensor added to the scores, if anything is hidden
  select  // one bool tensor, through Select
};

struct Form {
  Masking masking = Masking::bias;
  bool folded = false;  // the query heads of a key head become rows of one product
};

std::string name_of(Form form);
// The axes that oneDNN lacks and gets as a mask, for the note `as_mask`.
std::string axes_as_mask(const Problem& problem);
std::vector<Form> forms_of(const Problem& problem);

// [batch, kv_heads, rows, columns], with an axis for the group before the rows unless it is folded
// or 1.
struct Operand {
  void* data = nullptr;
  DType dtype = DType::none;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;

  explicit operator bool() const { return dtype != DType::none; }
};

// The tensors of a case in one form. K and V are cut to the keys that some row sees.
class Operands {
 public:
  Operands(const Problem& problem, Form form);
  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;

  // Part of every call: brings a mask that is made from the case's own, or from its indices, up to
  // date. One that follows from the shapes and ALiBi's slopes alone is made once.
  void refresh();

  Operand q, k, v, out, mask;
  bool may_hide_a_row = false;

 private:
  bool follows_inputs() const { return p_.mask || p_.topk > 0; }
  Operand operand_of(const Tensor& tensor) const;
  void allocate_mask();
  void fill_mask();

  Problem p_;
  Form form_;
  KeyRange keys_;
  Tensor made_;  // the mask, where the case's own does not serve
  std::vector<std::byte> storage_;
};

}  // namespace sdpa::kernels::onednn
