// A warp's registers. Each holds one value for every lane, side by side.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

namespace sdpa::ptx {

inline constexpr int kLanes = 32;
using Mask = std::uint32_t;  // a bit for each lane
inline constexpr Mask kAllLanes = ~Mask{0};

template <class T>
using Lanes = std::array<T, kLanes>;
using Predicate = std::uint8_t;  // 0 or 1

inline constexpr std::byte kPoison{0xff};  // NaN in every floating-point type

void each_lane(Mask lanes, const auto& visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

// Constants and special registers are registers too.
struct Register {
  std::uint32_t offset = 0;
  int bytes = 0;
};

class Registers {
 public:
  Register add(int bytes) {
    const Register added{static_cast<std::uint32_t>(file_.size()), bytes};
    file_.resize(file_.size() + std::size_t{kLanes} * bytes, bytes == 1 ? std::byte{0} : kPoison);
    return added;
  }

  // T has the register's size.
  template <class T>
  Lanes<T> read(Register from) const {
    Lanes<T> values;
    std::memcpy(&values, &file_[from.offset], sizeof values);
    return values;
  }

  template <class T>
  void write(Register to, const Lanes<T>& values, Mask lanes = kAllLanes) {
    std::byte* place = &file_[to.offset];
    if (lanes == kAllLanes) {
      std::memcpy(place, &values, sizeof values);
    } else {
      each_lane(lanes, [&](int l) { std::memcpy(place + l * sizeof(T), &values[l], sizeof(T)); });
    }
  }

  // For the instructions that take a register of any size. Reading adds zeros; writing cuts.
  Lanes<std::uint64_t> read_bits(Register from) const {
    Lanes<std::uint64_t> bits;
    with_size(from, [&]<class T>(T) { bits = converted<std::uint64_t>(read<T>(from)); });
    return bits;
  }
  void write_bits(Register to, const Lanes<std::uint64_t>& bits, Mask lanes = kAllLanes) {
    with_size(to, [&]<class T>(T) { write(to, converted<T>(bits), lanes); });
  }
  void fill(Register to, std::uint64_t bits) {
    Lanes<std::uint64_t> all;
    all.fill(bits);
    write_bits(to, all);
  }

  Mask where(Register predicate) const {
    const auto holds = read<Predicate>(predicate);
    Mask lanes = 0;
    for (int l = 0; l < kLanes; ++l) lanes |= Mask{holds[l]} << l;
    return lanes;
  }

 private:
  static void with_size(Register of, const auto& body) {
    switch (of.bytes) {
      case 1:
        return body(std::uint8_t{});
      case 2:
        return body(std::uint16_t{});
      case 4:
        return body(std::uint32_t{});
      default:
        return body(std::uint64_t{});
    }
  }

  template <class To, class From>
  static Lanes<To> converted(const Lanes<From>& from) {
    Lanes<To> to;
    for (int l = 0; l < kLanes; ++l) to[l] = static_cast<To>(from[l]);
    return to;
  }

  std::vector<std::byte> file_;
};

}  // namespace sdpa::ptx
