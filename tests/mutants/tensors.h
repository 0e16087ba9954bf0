// Where the inputs' elements lie: strides, lengths, pages and masks.
#pragma once

#include <map>
#include <utility>

#include "tests/mutants/tiles.h"

namespace sdpa::kernels::mutants {

// Up to kTile query rows of one head.
struct Block {
  int b = 0;
  int head = 0;
  int first_row = 0;
  int rows = 0;
};

// The offset of a row of `tensor`, by the strides of `layout`. Where those are not its own, a row
// of `tensor` near that offset stands in, so that no fault leaves the tensor.
std::int64_t row_offset(const Tensor& tensor, const Tensor& layout, int b, int head, int row);

void load_block(const Tensor& tensor, const Tensor& layout, const Block& block, Matrix& rows);
void load_queries(const Problem& p, const Block& block, Matrix& rows);

// What the mask adds to the scores of `count` keys.
void load_bias(const Problem& p, int b, int head, int row, int first_key, int count, float* bias);

Band band_of(const Problem& p, int b);
int key_head_of(const Problem& p, int head);

// K or V of one key head in fp32, with zeros from its length to the end of the tile.
class Cache {
 public:
  enum Role { kKeys, kValues };

  Cache(const Problem& problem, Role role);

  void pack(int b, int kv_head);
  void transpose();

  const float* rows(int first_key) const { return rows_[first_key]; }
  // [width, kTile], after transpose().
  const float* columns(int first_key) const { return columns_[first_key]; }

 private:
  using Place = std::pair<int, int>;

  int page_of(int b, int key) const;
  int slot_of(int key) const;
  bool skips(int b, int key);
  std::int64_t offset_of(int b, int kv_head, int key) const;

  const Problem& p_;
  Role role_;
  const Tensor& tensor_;
  Tensor layout_;
  int length_ = 0;
  Matrix rows_, columns_;
  std::map<Place, Matrix> first_packed_;  // by entry and key head; for faults only
  std::map<int, Place> first_named_;      // a page's place in the table; for faults only
};

}  // namespace sdpa::kernels::mutants
