// Asynchronous copies: cp.async, and TMA's of bytes and of boxes.
#include <algorithm>

#include "tests/ptx/instructions/lanewise.h"
#include "tests/ptx/layouts.h"
#include "tests/ptx/tensor_map.h"

namespace sdpa::ptx {
namespace {

using Bytes = std::vector<std::byte>;

// For instructions that few lanes perform. `perform(warp, lane)`.
Step in_each_lane(auto perform) {
  return [perform](Warp& warp, Mask lanes) {
    each_lane(lanes, [&](int lane) { perform(warp, lane); });
    return true;
  };
}

// cp.async.cg copies whole chunks only, and cp.async.ca also their halves and quarters.
template <bool ThroughL1>
Step decode_chunk_copy(Decoder& d) {
  d.take("L2::128B");
  const U32 bytes = d.constant(2);
  if (bytes != kChunkBytes && !(ThroughL1 && (bytes == 4 || bytes == 8))) Decoder::refuse();
  return [bytes, to = d.address(0), from = d.address(1),
          size = d.exact<U32>(static_cast<int>(d.operands()) - 1)](Warp& warp, Mask lanes) {
    const Lanes<U64> targets = to.in(warp);
    const Lanes<U64> sources = from.in(warp);
    const Lanes<U32> sizes = warp.registers.read<U32>(size);
    each_lane(lanes, [&](int l) {
      require(sizes[l] <= bytes, "cp.async reads more than it writes");
      HeldChunk copy{warp.block->shared_to_write(targets[l], bytes, warp), {}, bytes};
      if (sizes[l] > 0) {
        std::copy_n(warp.block->cluster->global_at(sources[l], sizes[l], bytes), sizes[l],
                    copy.bytes.begin());
      }
      std::fill_n(copy.place, bytes, kPoison);
      warp.copies[l].add(copy);
    });
    return true;
  };
}

Step decode_chunk_wait(Decoder& d) {
  return in_each_lane([pending = d.constant(0)](Warp& warp, int lane) {
    warp.copies[lane].await(pending, [](const HeldChunk& copy) {
      std::copy_n(copy.bytes.begin(), copy.size, copy.place);
    });
  });
}

template <auto Member>
Step decode_commit(Decoder& /*d*/) {
  return in_each_lane([](Warp& warp, int lane) { (warp.*Member)[lane].commit(); });
}

Step decode_store_wait(Decoder& d) {
  d.take("read");
  return in_each_lane([pending = d.constant(0)](Warp& warp, int lane) {
    warp.stores[lane].await(pending, [](const auto& finish) { finish(); });
  });
}

void start_load(Block& block, U32 to, Bytes bytes, U32 barrier) {
  std::byte* place = block.shared_at(to, bytes.size(), kChunkBytes);
  std::fill_n(place, bytes.size(), kPoison);
  std::fill_n(&block.unfenced[(to & kOffsetBits) / kChunkBytes], bytes.size() / kChunkBytes, 0);
  block.mbarrier_at(barrier);
  block.cluster->loads.emplace_back([&block, place, barrier, bytes = std::move(bytes)] {
    std::ranges::copy(bytes, place);
    block.mbarrier_at(barrier).change(0, -static_cast<int>(bytes.size()));
  });
}

// `write(source)` is called when the thread waits for the store.
void start_store(Warp& warp, int lane, U64 from, std::size_t bytes, auto write) {
  const std::byte* source = warp.block->shared_to_read_async(from, bytes);
  warp.stores[lane].add([source, write, held = Bytes(source, source + bytes)] {
    require(std::equal(held.begin(), held.end(), source),
            "shared memory changed while a bulk store was reading it");
    write(source);
  });
}

U32 bulk_size(const Warp& warp, Register size, int lane) {
  const U32 bytes = warp.registers.read<U32>(size)[lane];
  require(bytes % kChunkBytes == 0, "a bulk copy's size is not a multiple of 16");
  return bytes;
}

Step decode_bulk_load(Decoder& d) {
  return in_each_lane([to = d.address(0), from = d.address(1), size = d.exact<U32>(2),
                       barrier = d.address(3)](Warp& warp, int l) {
    const U32 bytes = bulk_size(warp, size, l);
    const std::byte* source = warp.block->cluster->global_at(from.in(warp)[l], bytes, kChunkBytes);
    start_load(*warp.block, to.in(warp)[l], {source, source + bytes}, barrier.in(warp)[l]);
  });
}

Step decode_bulk_addition(Decoder& d) {
  return in_each_lane(
      [to = d.address(0), from = d.address(1), size = d.exact<U32>(2)](Warp& warp, int l) {
        const U32 bytes = bulk_size(warp, size, l);
        auto* sums = reinterpret_cast<float*>(
            warp.block->cluster->global_at(to.in(warp)[l], bytes, kChunkBytes));
        start_store(warp, l, from.in(warp)[l], bytes, [=](const std::byte* source) {
          const auto* terms = reinterpret_cast<const float*>(source);
          const std::size_t count = bytes / sizeof(float);
          std::transform(sums, sums + count, terms, sums, std::plus());
        });
      });
}

// A tensor map must be a __grid_constant__ parameter.
TensorMap map_at(const Warp& warp, const Address& address, int lane) {
  const U64 offset = address.in(warp)[lane] - kParameterWindow;
  return read_tensor_map(warp.block->cluster->parameter_at(offset, kTensorMapBytes, 64));
}

struct Box {
  TensorMap map;
  std::array<int, TensorMap::kRank> corner;

  // Calls `copy(global, offset, bytes)` for each 16 bytes of the box, or as many of them as lie in
  // the tensor. `offset` counts from `shared`, where the box starts.
  void each_chunk(Cluster& cluster, U32 shared, const auto& copy) const {
    require(shared % 128 == 0, "a box's shared address is not a multiple of 128");
    require(corner[0] * TensorMap::kElementBytes % kChunkBytes == 0,
            "a box does not start on 16 bytes");
    for (int row = 0; row < map.rows(); ++row) {
      const std::optional<U64> start = map.row_address(corner, row);
      for (int byte = 0; start && byte < TensorMap::kRowBytes; byte += kChunkBytes) {
        const std::int64_t first = std::int64_t{corner[0]} * TensorMap::kElementBytes + byte;
        const auto bytes =
            std::min<std::int64_t>(map.extent[0] * TensorMap::kElementBytes - first, kChunkBytes);
        if (first < 0 || bytes <= 0) continue;
        copy(cluster.global_at(*start + first, bytes, kChunkBytes),
             swizzled(shared + row * TensorMap::kRowBytes + byte) - shared, bytes);
      }
    }
  }
};

// `[map, {column, row, head, batch}]`, as a function of a warp and a lane.
auto take_box(Decoder& d, int operand) {
  require(d.parts(operand) == 1 + TensorMap::kRank, "a box has four coordinates");
  std::array<Register, TensorMap::kRank> corner;
  for (int axis = 0; axis < TensorMap::kRank; ++axis)
    corner[axis] = d.exact<int>(operand, 1 + axis);
  return [corner, map = d.address(operand)](const Warp& warp, int lane) {
    Box box{map_at(warp, map, lane), {}};
    std::ranges::transform(corner, box.corner.begin(),
                           [&](Register one) { return warp.registers.read<int>(one)[lane]; });
    return box;
  };
}

Step decode_box_load(Decoder& d) {
  const auto blocks = d.take("multicast::cluster") ? std::optional(d.exact<U16>(3)) : std::nullopt;
  return in_each_lane([blocks, to = d.address(0), box_of = take_box(d, 1), barrier = d.address(2)](
                          Warp& warp, int l) {
    Cluster& cluster = *warp.block->cluster;
    const Box box = box_of(warp, l);
    const U32 start = to.in(warp)[l];
    Bytes bytes(box.map.box_bytes());
    box.each_chunk(cluster, start, [&](const std::byte* global, U32 offset, std::size_t count) {
      std::copy_n(global, count, &bytes.at(offset));
    });
    if (!blocks) return start_load(*warp.block, start, std::move(bytes), barrier.in(warp)[l]);
    each_lane(warp.registers.read<U16>(*blocks)[l], [&](int rank) {
      Block& block = cluster.block_of(rank << kRankShift);
      start_load(block, block.address_of(start & kOffsetBits), bytes,
                 block.address_of(barrier.in(warp)[l] & kOffsetBits));
    });
  });
}

Step decode_box_store(Decoder& d) {
  return in_each_lane([box_of = take_box(d, 0), from = d.address(1)](Warp& warp, int l) {
    const Box box = box_of(warp, l);
    require(std::ranges::min(box.corner) >= 0, "a store's coordinate is negative");
    const U32 start = from.in(warp)[l];
    Cluster* cluster = warp.block->cluster;
    start_store(warp, l, start, box.map.box_bytes(), [=](const std::byte* source) {
      box.each_chunk(*cluster, start, [&](std::byte* global, U32 offset, std::size_t count) {
        std::copy_n(source + offset, count, global);
      });
    });
  });
}

Step decode_map_prefetch(Decoder& d) {
  return in_each_lane([map = d.address(0)](Warp& warp, int lane) { map_at(warp, map, lane); });
}

}  // namespace

Decoders copy_instructions() {
  return {{"cp.async.cg.shared.global", decode_chunk_copy<false>},
          {"cp.async.ca.shared.global", decode_chunk_copy<true>},
          {"cp.async.commit_group", decode_commit<&Warp::copies>},
          {"cp.async.wait_group", decode_chunk_wait},
          {"cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes", decode_bulk_load},
          {"cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32", decode_bulk_addition},
          {"cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes",
           decode_box_load},
          {"cp.async.bulk.tensor.4d.global.shared::cta.bulk_group", decode_box_store},
          {"cp.async.bulk.commit_group", decode_commit<&Warp::stores>},
          {"cp.async.bulk.wait_group", decode_store_wait},
          {"cp.async.bulk.prefetch.tensor.4d.L2.global", decode_map_prefetch},
          {"prefetch.tensormap", decode_map_prefetch}};
}

}  // namespace sdpa::ptx
