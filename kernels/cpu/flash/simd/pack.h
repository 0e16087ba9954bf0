// Moves rows between the tensors, with their types and strides, and the operands of products.
// Rows are given by their addresses. Lists are padded by repeating the last row, which is finite.
#pragma once

#include <array>

#ifdef SDPA_TILE_INSTRUCTIONS
#include "kernels/cpu/flash/simd/tile_product.h"
#else
#include "kernels/cpu/flash/simd/product.h"
#endif

SDPA_BEGIN_PATH

inline constexpr int kPanelRows = kPanelVectors * kLanes;

struct RowList {
  void* const* addresses;
  int count;
  int dim;
  DType dtype;

  template <class T>
  T* row(int index) const {
    return static_cast<T*>(addresses[index]);
  }

  // The neighbouring rows that make up one word.
  template <class T>
  HWY_INLINE std::array<const T*, kPerWord> of_word(int word) const {
    std::array<const T*, kPerWord> rows{};
    SDPA_UNROLL for (int i = 0; i < kPerWord; ++i) rows[i] = row<T>(word * kPerWord + i);
    return rows;
  }
};

// An odd number of cache lines to a row spreads a column over all the sets of the cache.
inline Matrix take_matrix(Arena& arena, std::int64_t rows, std::int64_t words) {
  const std::int64_t stride = round_up(words, 16) | 16;
  return {arena.take(rows * stride), stride};
}

// Panels of [depth][kPanelRows], one after another: a query row to each lane.
struct Panels {
  float* words;
  std::ptrdiff_t depth;

  Panels(Arena& arena, int rows, std::int64_t words_per_row)
      : words(arena.take(rows * words_per_row)), depth(words_per_row) {}

  Matrix from(int row) const {
    const int lane = row & (kPanelRows - 1);
    return {words + (row - lane) * depth + lane, kPanelRows};
  }
  void clear(int rows) const {
    const int whole = rows / kPanelRows * kPanelRows;
    std::fill_n(words, whole * depth, 0.0F);
    for (int row = whole; row < rows; row += kLanes) {
      const Matrix column = from(row);
      SDPA_UNROLL_4 for (auto word = depth - 1; word >= 0; --word)
          store(Zero(kFloats), column.row(word));
    }
  }
};

// to[i] = first + i * step.
HWY_INLINE void list_rows(char* first, std::ptrdiff_t step, int count, void** to) {
  const hn::ScalableTag<std::int64_t> tag;
  const int lanes = static_cast<int>(Lanes(tag));
  int i = 0;
  if (count >= 4 * lanes) {
    std::int64_t offsets[kLanes];
    for (int lane = 0; lane < lanes; ++lane) offsets[lane] = lane * step;
    auto addresses = LoadU(tag, offsets) + Set(tag, reinterpret_cast<std::int64_t>(first));
    for (; i + lanes <= count; i += lanes, addresses += Set(tag, lanes * step))
      std::memcpy(static_cast<void*>(to + i), &addresses, sizeof addresses);
  }
  SDPA_UNROLL_4 for (; i < count; ++i) to[i] = first + i * step;
}

// The addresses of `count` rows of K, V or a gradient of theirs, padded to `padded_count`.
inline RowList locate_keys(const Problem& problem, const Tensor& cache, const Task& task, int first,
                           int count, int padded_count, void** addresses) {
  const std::ptrdiff_t bytes = size_of(cache.dtype);
  const std::ptrdiff_t step = cache.stride[2] * bytes;
  char* const head = static_cast<char*>(cache.data) + cache.offset(0, task.kv_head, 0) * bytes;
  const auto list = [&](int entry, int key, int i, int end) SDPA_INLINE_LAMBDA {
    list_rows(head + cache.offset(entry, 0, key) * bytes, step, end - i, addresses + i);
  };
  if (const int size = problem.page_size; size == 0) {
    list(task.b, first, 0, count);
  } else {
    const auto* page = problem.page_table.row<const std::int32_t>(task.b, first / size, 0);
    for (int key = first % size, i = 0; i < count; i += size - key, key = 0) {
      list(*page++, key, i, std::min(count, i + size - key));
    }
  }
  std::fill(addresses + count, addresses + padded_count, addresses[count - 1]);
  return {addresses, padded_count, static_cast<int>(cache.shape[3]), cache.dtype};
}

// The same for keys in any order.
inline RowList locate_chosen(const Problem& problem, const Tensor& cache, const Task& task,
                             std::span<const std::int32_t> keys, int padded_count,
                             void** addresses) {
  const std::ptrdiff_t bytes = size_of(cache.dtype);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    addresses[i] = static_cast<char*>(cache.data) +
                   problem.key_offset(cache, task.b, task.kv_head, keys[i]) * bytes;
  }
  std::fill(addresses + keys.size(), addresses + padded_count, addresses[keys.size() - 1]);
  return {addresses, padded_count, static_cast<int>(cache.shape[3]), cache.dtype};
}

// to[row][word], to be summed over dims.
inline void pack_rows(const RowList rows, Matrix to) {
  with_input_type(rows.dtype, [&]<class T>(T) {
    for (int i = 0; i < rows.count; ++i) {
      const T* from = rows.row<T>(i);
      for_each_chunk(rows.dim, kPerVector, [&](int first, auto part) SDPA_INLINE_LAMBDA {
        store(load_words(from + first, part), to.row(i) + first / kPerWord);
      });
    }
  });
}

// to[word][row], to be summed over dims. The rows are a multiple of kLanes, and column(row) is
// where a vector of them goes.
template <class Column>
void pack_lanes(const RowList rows, const Column& column) {
  with_input_type(rows.dtype, [&]<class T>(T) {
    const RowList from = rows;  // in registers
    for (int row = 0; row < from.count; row += kLanes) {
      const Matrix to = column(row);
      for_each_chunk(from.dim, kPerVector, [&](int first, auto part) SDPA_INLINE_LAMBDA {
        const Matrix square = to.at(first / kPerWord, 0);
        transpose([&](int i)
                      SDPA_INLINE_LAMBDA { return load_words(from.row<T>(row + i) + first, part); },
                  [&](int i, Floats words) SDPA_INLINE_LAMBDA { store(words, square.row(i)); });
      });
    }
  });
}

inline void pack_lanes(const RowList rows, const Panels& to, int first_row = 0) {
  pack_lanes(rows, [&](int row) { return to.from(first_row + row); });
}

// to[word][dim], to be summed over rows.
inline void pack_joined(const RowList rows, Matrix to) {
  with_input_type(rows.dtype, [&]<class T>(T) {
    for (int word = 0; word < rows.count / kPerWord; ++word) {
      const auto from = rows.of_word<T>(word);
      for_each_chunk(rows.dim, kLanes, [&](int first, auto part) SDPA_INLINE_LAMBDA {
        store(load_joined(from.data(), first, part), to.row(word) + first);
      });
    }
  });
}

// A tile of K or V as the left operand (dim, word), to be summed over keys.
class DimsByKeys {
 public:
  DimsByKeys(Arena& arena, int keys, int dim)
      : words_(kLeftMayBeTransposed ? take_matrix(arena, keys / kPerWord, dim)
                                    : take_matrix(arena, padded(dim), keys / kPerWord)) {}

  Left pack(const RowList& rows) const {
    if constexpr (kLeftMayBeTransposed) {
      pack_joined(rows, words_);
      return words_.transposed();
    } else {
      with_input_type(rows.dtype, [&]<class T>(T) { pack_transposed<T>(rows, words_); });
      return words_.as_left();
    }
  }

 private:
  template <class T>
  static void pack_transposed(const RowList rows, Matrix to) {
    for (int word = 0; word < rows.count / kPerWord; word += kLanes) {
      for_each_chunk(rows.dim, kLanes, [&](int first, auto part) SDPA_INLINE_LAMBDA {
        transpose(
            [&](int i) SDPA_INLINE_LAMBDA {
              return load_joined(rows.of_word<T>(word + i).data(), first, part);
            },
            [&](int i, Floats words)
                SDPA_INLINE_LAMBDA { store(words, to.row(first + i) + word); });
      });
    }
  }

  Matrix words_;
};

// Writes from[row][dim] * factor(row).
template <class Factor>
void unpack_rows(Matrix from, const RowList rows, const Factor& factor) {
  with_input_type(rows.dtype, [&]<class T>(T) {
    for (int i = 0; i < rows.count; ++i) {
      T* to = rows.row<T>(i);
      const Floats scale = splat(factor(i));
      for_each_chunk(rows.dim, kLanes, [&](int first, auto part) SDPA_INLINE_LAMBDA {
        store_floats(load(from.row(i) + first) * scale, to + first, part);
      });
    }
  });
}

// Writes from[dim][row] * factors[row] as elements of type T.
template <class T>
void unpack_lanes(const Panels& from, const RowList rows, const float* factors) {
  for (int row = 0; row < rows.count; row += kLanes) {
    const Floats scale = load(factors + row);
    for_each_chunk(rows.dim, kLanes, [&](int first, auto part) SDPA_INLINE_LAMBDA {
      const Matrix square = from.from(row).at(first, 0);
      transpose([&](int i) SDPA_INLINE_LAMBDA { return load(square.row(i)) * scale; },
                [&](int i, Floats values) SDPA_INLINE_LAMBDA {
                  if (row + i < rows.count)
                    store_floats(values, rows.row<T>(row + i) + first, part);
                });
    });
  }
}

SDPA_END_PATH
