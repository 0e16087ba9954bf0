// The scales of a quantised K or V, a tile at a time, with keys across the lanes.
#pragma once

#include "kernels/cpu/flash/simd/cache_reader.h"

SDPA_BEGIN_PATH

class ScaleReader {
 public:
  ScaleReader(const Problem& p, const Tensor& scales, Arena& arena)
      : tensor_(scales),
        is_per_key_(has_key_scales(p)),
        blocks_(p.kv_scale == SDPA_KV_SCALE_BLOCK32 ? static_cast<int>(scales.shape[3]) : 1),
        reader_(p, scales, arena),
        scales_(arena.take((blocks_ + 1) * kDecodeKeys)) {}

  void start(const Block& block, const Streams& streams) {
    const Task& task = block.task;
    if (!is_per_key_) {
      std::fill_n(scales_, kDecodeKeys, *tensor_.row<float>(task.b, task.kv_head, 0));
      return;
    }
    const bool has_fours = streams.count == 4 && blocks_ <= 4 && tensor_.stride[2] == blocks_;
    in_fours_ = has_fours ? streams : Streams{};
    if (!has_fours || block.job.problem.page_size > 0) {
      next_ = nullptr;
      return reader_.start(block, streams);
    }
    block_ = &block;
    next_ = tensor_.row<const float>(task.b, task.kv_head, streams.keys.begin);
    section_ = std::ptrdiff_t{streams.keys.end - streams.keys.begin} / 4 * blocks_;
    for (int at = 0; at <= kLead; at += 16) prefetch_streams(at);
  }

  HWY_INLINE void advance(int first_key) {
    if (!is_per_key_) return;
    is_in_fours_ = in_fours_.holds(first_key);
    if (next_ != nullptr) return is_in_fours_ ? gather_next() : gather_stray(first_key);
    reader_.advance();
    if (!is_in_fours_ || blocks_ > 1) return gather_listed(reader_.rows());
    gather_streams([rows = reader_.rows()](int stream)
                       SDPA_INLINE_LAMBDA { return static_cast<const float*>(rows[stream]); });
  }

  // Not at once, or the loads would wait for the list's stores.
  HWY_INLINE void prefetch() const {
    if (!is_per_key_) return;
    if (next_ != nullptr) return prefetch_streams(kLead);
    void* const* const ahead = reader_.rows_ahead();
    SDPA_UNROLL for (int key = kDecodeKeys - 4; key < kDecodeKeys; ++key)
        CacheReader::prefetch(ahead[key]);
    if (is_in_fours_) return;
    SDPA_UNROLL for (int key = 0; key < kDecodeKeys - 4; ++key) CacheReader::prefetch(ahead[key]);
  }

  bool is_per_key() const { return is_per_key_; }
  int blocks() const { return blocks_; }
  const float* scales() const { return scales_; }  // [block][key]; a vector more may be loaded

  // Whether any of the tile's scales is larger in size than that. NaN is not.
  HWY_INLINE bool exceed(float limit) const {
    Floats high = Zero(kFloats);
    const float* block = scales_;
    int left = blocks_;
    do {
      SDPA_UNROLL for (int key = 0; key < kDecodeKeys; key += kLanes) high =
          Max(Abs(load(block + key)), high);
      block += kDecodeKeys;
    } while (--left > 0);
    return !AllFalse(kFloats, high > splat(limit));
  }

 private:
  static constexpr int kLead = 32;  // in floats

  HWY_INLINE void prefetch_streams(int lead) const {
    SDPA_UNROLL for (int stream = 0; stream < 4; ++stream)
        CacheReader::prefetch(next_ + stream * section_ + lead);
  }

  // Four floats from each address that `at` gives, from at(first) on.
  template <class D, class At>
  HWY_INLINE static hn::Vec<D> load_fours(D d, const At& at, int first = 0) {
    if constexpr (MaxLanes(D()) == 4) {
      return LoadU(d, at(first));
    } else {
      const hn::Half<D> half;
      return Combine(d, load_fours(half, at, first + MaxLanes(half) / 4),
                     load_fours(half, at, first));
    }
  }

  // Stores each of four vectors, transposed within 128 bits, a `step` after the last.
  template <class D>
  HWY_INLINE static void store_transposed(D d, const hn::Vec<D> (&fours)[4], float* to,
                                          std::ptrdiff_t step) {
    const hn::Repartition<std::uint64_t, D> pairs;
    SDPA_UNROLL for (int half = 0; half < 2; ++half, to += 2 * step) {
      const auto zip = [&](auto a, auto b) SDPA_INLINE_LAMBDA {
        return BitCast(pairs, half == 0 ? InterleaveLower(d, a, b) : InterleaveUpper(d, a, b));
      };
      const auto ab = zip(fours[0], fours[1]), cd = zip(fours[2], fours[3]);
      StoreU(BitCast(d, InterleaveLower(pairs, ab, cd)), d, to);
      StoreU(BitCast(d, InterleaveUpper(pairs, ab, cd)), d, to + step);
    }
  }

  // Each of four streams has four neighbouring scales.
  template <class OfStream>
  HWY_INLINE void gather_streams(const OfStream& of_stream) const {
    if constexpr (kLanes == kDecodeKeys) {
      // In one store, or the load that follows would wait for the four.
      static constexpr std::int32_t kOrder[] = {0, 4, 8,  12, 1, 5, 9,  13,
                                                2, 6, 10, 14, 3, 7, 11, 15};
      store(TableLookupLanes(load_fours(kFloats, of_stream), SetTableIndices(kFloats, kOrder)),
            scales_);
    } else {
      const hn::Full128<float> tag;
      decltype(Zero(tag)) fours[4];
      SDPA_UNROLL for (int i = 0; i < 4; ++i) fours[i] = LoadU(tag, of_stream(i));
      store_transposed(tag, fours, scales_, 4);
    }
  }

  template <class OfKey>
  HWY_INLINE void gather_keys(const OfKey& of_key) const {
    float* to = scales_;
    const int blocks = blocks_;
    int block = 0;
    for (; block + 4 <= blocks; block += 4, to += 4 * kDecodeKeys) {
      SDPA_UNROLL for (int key = 0; key < kDecodeKeys; key += kLanes) {
        Floats fours[4];
        SDPA_UNROLL for (int i = 0; i < 4; ++i) {
          fours[i] = load_fours(kFloats, [&](int four) SDPA_INLINE_LAMBDA {
            return of_key(key + 4 * four + i) + block;
          });
        }
        store_transposed(kFloats, fours, to + key, kDecodeKeys);
      }
    }
    for (; block < blocks; ++block, to += kDecodeKeys) {
      SDPA_UNROLL for (int key = 0; key < kDecodeKeys; ++key)
          std::memcpy(to + key, of_key(key) + block, sizeof(float));
    }
  }

  HWY_NOINLINE void gather_listed(void* const* rows) const {
    gather_keys([=](int key) SDPA_INLINE_LAMBDA { return static_cast<const float*>(rows[key]); });
  }

  // Streams without pages need no list.
  HWY_INLINE void gather_next() {
    const float* const first = std::exchange(next_, next_ + 4 * std::ptrdiff_t{blocks_});
    const auto of_stream = [first, section = section_](int stream)
                               SDPA_INLINE_LAMBDA { return first + stream * section; };
    if (blocks_ == 1) return gather_streams(of_stream);
    if (blocks_ == 4) return store_blocks(of_stream);
    gather_keys([&, step = std::ptrdiff_t{blocks_}](int key)
                    SDPA_INLINE_LAMBDA { return of_stream(key % 4) + key / 4 * step; });
  }

  // Each stream has four keys of four blocks, just as a transposition takes them.
  template <class OfStream>
  HWY_INLINE void store_blocks(const OfStream& of_stream) const {
    SDPA_UNROLL for (int key = 0; key < kDecodeKeys; key += kLanes) {
      Floats fours[4];
      SDPA_UNROLL for (int i = 0; i < 4; ++i) fours[i] = load(of_stream(i) + key);
      store_transposed(kFloats, fours, scales_ + key, kDecodeKeys);
    }
  }

  // A tile before or after those streams.
  HWY_NOINLINE void gather_stray(int first_key) const {
    void* rows[kDecodeKeys];
    const int count = std::min(kDecodeKeys, block_->task.keys.end - first_key);
    block_->locate_cache(tensor_, first_key, count, kDecodeKeys, rows);
    gather_listed(rows);
  }

  const Tensor& tensor_;
  const bool is_per_key_;
  const int blocks_;  // of a key
  CacheReader reader_;
  float* const scales_;

  // The task.
  Streams in_fours_;  // where each stream's four keys have their scales within a line's length
  bool is_in_fours_ = false;
  const Block* block_ = nullptr;
  const float* next_ = nullptr;  // in the first of those streams, unless reader_ lists them
  std::ptrdiff_t section_ = 0;   // from there to the second
};

SDPA_END_PATH
