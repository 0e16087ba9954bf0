// The rows of K or V for a kernel that walks through them in place, a short tile at a time.
#pragma once

#include "kernels/cpu/flash/simd/streams.h"

SDPA_BEGIN_PATH

class CacheReader {
 public:
  CacheReader(const Problem& problem, const Tensor& cache, Arena& arena)
      : problem_(problem),
        cache_(cache),
        row_bytes_(cache.shape[3] * size_of(cache.dtype)),
        row_step_(cache.stride[2] * size_of(cache.dtype)),
        page_step_(cache.stride[0] * size_of(cache.dtype)),
        lead_(std::clamp<int>(kLeadBytes / kDecodeKeys / row_bytes_, 1, kMostLead)),
        ring_(arena.take<void*>(kRing * kDecodeKeys)),
        shared_(arena.take<void*>(kDecodeKeys)) {}

  // The block's task has keys, of which the first starts a tile.
  void start(const Block& block, const Streams& streams) {
    block_ = &block;
    streams_ = streams;
    head_ = static_cast<char*>(cache_.data) +
            cache_.offset(0, block.task.kv_head, 0) * size_of(cache_.dtype);
    listed_ = tiles_left_ = 0;
    for (int i = 0; i < lead_; ++i) list_next();
    for (std::ptrdiff_t line = 0; line < row_bytes_; line += 64) {
      for (int key = 0; key < lead_ * kDecodeKeys; ++key)
        prefetch(static_cast<char*>(ring_[key]) + line);
    }
  }

  // To the task's first tile, or to the one after the last call's.
  HWY_INLINE void advance() {
    tile_ = tile(listed_ - lead_);
    ahead_ = tile(listed_);
    list_next();
  }

  // Where a tile is read in several passes, each prefetches only its share of the rows, so that
  // memory is asked evenly. Its other prefetches hit the tile itself.
  HWY_INLINE void share_prefetches(int pass, int passes) {
    void* const* const later = tile(listed_ - 1);
    ahead_ = shared_;
    std::copy_n(tile_, kDecodeKeys, shared_);
    for (int key = pass; key < kDecodeKeys; key += passes) shared_[key] = later[key];
  }

  template <class T>
  const T* row(std::size_t key) const {
    return static_cast<const T*>(tile_[key]);
  }
  // The same row of the tile that is to be prefetched now.
  template <class T>
  const T* ahead(std::size_t key) const {
    return static_cast<const T*>(ahead_[key]);
  }
  void* const* rows() const { return tile_; }
  void* const* rows_ahead() const { return ahead_; }
  HWY_INLINE static void prefetch(const void* address) {
#ifdef SDPA_TILE_INSTRUCTIONS
    prefetch_to_l2(address);  // a few percent faster on the processors that have AMX
#else
    __builtin_prefetch(address);
#endif
  }

 private:
  static constexpr int kLeadBytes = 4096;
  static constexpr int kMostLead = 2;   // tiles
  static constexpr unsigned kRing = 4;  // tiles

  struct Page {
    const std::int32_t* entry;  // of the table
    int tiles_left;
  };

  void** tile(unsigned index) const { return ring_ + index % kRing * kDecodeKeys; }

  // Within a stretch, a tile lies one step on from the last, but for the streams that turn a page.
  HWY_INLINE void list_next() {
    void** const to = tile(listed_);
    if (--tiles_left_ < 0) {
      begin_stretch(to);
    } else {
      // As bytes, since memcpy goes through the stack in halves on AVX2.
      const hn::ScalableTag<std::uint8_t> bytes;
      const hn::ScalableTag<std::int64_t> tag;
      const auto* const from = reinterpret_cast<const std::uint8_t*>(tile(listed_ - 1));
      const auto step = Set(tag, tile_step_);
      SDPA_UNROLL for (std::size_t at = 0; at < kDecodeKeys * sizeof(void*); at += sizeof step) {
        const auto addresses = BitCast(tag, LoadU(bytes, from + at)) + step;
        StoreU(BitCast(bytes, addresses), bytes, reinterpret_cast<std::uint8_t*>(to) + at);
      }
      if (tiles_of_page_ > 0) turn_pages(to);
    }
    ++listed_;
  }

  HWY_INLINE void turn_pages(void** to) {
    for (int stream = 0, count = count_; stream < count; ++stream) {
      Page& page = pages_[stream];
      if (HWY_LIKELY(--page.tiles_left > 0)) continue;
      page.tiles_left = tiles_of_page_;
      list_stream(stream, head_ + *++page.entry * page_step_, to);
      // A touch has the next page's address translated in time.
      if (tiles_left_ >= tiles_of_page_) prefetch_to_l2(head_ + page.entry[1] * page_step_);
    }
  }

  HWY_INLINE void list_stream(int stream, char* row, void** to) const {
    for (int i = stream; i < kDecodeKeys; i += count_, row += row_step_) to[i] = row;
  }

  // The stretches are the tiles before the streams, the streams, the whole tiles after them, and
  // each that remains or is chosen. Past the task's end, the last one is listed again.
  HWY_NOINLINE void begin_stretch(void** to) {
    const Task& task = block_->task;
    const KeyRange spread = streams_.keys;
    const int key = task.keys.begin + listed_ * kDecodeKeys, page_size = problem_.page_size;
    const bool is_spread = streams_.holds(key);
    const int end = is_spread ? spread.end : (key < spread.begin ? spread.begin : task.keys.end);
    count_ = is_spread ? streams_.count : 1;
    const int rows = kDecodeKeys / count_;
    tiles_left_ = 0;
    if (key >= end) return void(std::copy_n(tile(listed_ - 1), kDecodeKeys, to));
    if (end - key < kDecodeKeys || page_size % rows != 0 || block_->has_choice()) {
      block_->locate_cache(cache_, key, std::min(kDecodeKeys, end - key), kDecodeKeys, to);
      return;
    }
    const int tiles = (end - key) / kDecodeKeys;
    tiles_left_ = tiles - 1;
    tile_step_ = rows * row_step_;
    tiles_of_page_ = page_size / rows;
    for (int stream = 0; stream < count_; ++stream) {
      int entry = task.b, first = key + stream * tiles * rows;
      if (page_size > 0) {
        Page& page = pages_[stream];
        page.entry = problem_.page_table.row<const std::int32_t>(task.b, first / page_size, 0);
        entry = *page.entry;
        first %= page_size;
        page.tiles_left = (page_size - first) / rows;
      }
      list_stream(stream, head_ + entry * page_step_ + first * row_step_, to);
    }
  }

  const Problem& problem_;
  const Tensor& cache_;
  const std::ptrdiff_t row_bytes_, row_step_, page_step_;  // a batch entry is one page, if unpaged
  const int lead_;                                         // in tiles
  void **const ring_, **const shared_;

  // The task.
  const Block* block_ = nullptr;
  Streams streams_;
  char* head_ = nullptr;
  int listed_ = 0;
  void **tile_ = nullptr, **ahead_ = nullptr;

  // The stretch that is being listed.
  int count_ = 1, tiles_left_ = 0, tiles_of_page_ = 0;
  std::ptrdiff_t tile_step_ = 0;
  Page pages_[kDecodeKeys] = {};
};

SDPA_END_PATH
