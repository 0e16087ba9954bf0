// Threads that load the whole processor, and memory for them to read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace sdpa::cpu {

// Runs `work(0)` to `work(threads - 1)` on new threads, and waits for them. Where there is one for
// each usable processor, each stays on its own.
void run_threads(int threads, const std::function<void(int)>& work);

// Memory of several times the caches' size, in one part for each thread. Whoever reads
// all of it reads main memory.
class Ballast {
 public:
  // A model's weights lie in small pages, so reading them also empties the TLB.
  enum class Pages : std::uint8_t { huge, small };

  Ballast(int threads, int times_the_caches, Pages pages = Pages::huge);
  Ballast(const Ballast&) = delete;
  Ballast& operator=(const Ballast&) = delete;
  ~Ballast();

  // Its size is a multiple of kPiece.
  std::span<std::byte> part(int thread) const;

  void evict_caches() const;

  static constexpr std::size_t kPiece = 2 << 20;

 private:
  int threads_;
  std::size_t part_bytes_;
  std::byte* memory_;
};

}  // namespace sdpa::cpu
