#include "bench/device/cuda/peaks.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <thread>

#include "bench/device/cuda/cublas_api.h"
#include "bench/device/cuda/library.h"

namespace sdpa::cuda {
namespace {

struct ProductKind {
  DType dtype;
  cudaDataType type;
  blas::Arithmetic arithmetic;
  int size;
  int passes;         // how many such products make one of the dtype's accuracy
  std::uint32_t one;  // a word of ones; random signs and fractions are added
  std::uint32_t sign_and_fraction;
};

// Operands are random, as attention's are: zeros draw less power and run faster.
constexpr std::array<ProductKind, 4> kProducts{{
    {DType::bf16, CUDA_R_16BF, blas::kFp32, 8192, 1, 0x3f803f80, 0x807f807f},
    {DType::fp16, CUDA_R_16F, blas::kFp32, 8192, 1, 0x3c003c00, 0x83ff83ff},
    {DType::fp32, CUDA_R_32F, blas::kTf32, 4096, 3, 0x3f800000, 0x807fffff},
    {DType::fp32, CUDA_R_32F, blas::kFp32, 4096, 1, 0x3f800000, 0x807fffff},
}};
constexpr ProductKind kFp8Product{DType::fp8_e4m3, CUDA_R_8F_E4M3, blas::kFp32, 8192, 1,
                                  0x38383838,      0x87878787};
constexpr int kFirstFp8Chip = 89;
constexpr std::size_t kMatrixBytes = std::size_t{8192} * 8192 * 2;

class Cublas {
 public:
  explicit Cublas(CUstream stream) : stream_(stream) {
    check(library_.get<blas::Create>("cublasCreate_v2")(&handle_));
    check(library_.get<blas::SetStream>("cublasSetStream_v2")(handle_, stream));
  }
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;
  ~Cublas() { destroy_(handle_); }

  // `matrices` holds both operands, then the result.
  void multiply(const ProductKind& product, std::byte* matrices) const {
    const float one = 1;
    const float zero = 0;
    const int n = product.size;
    check(multiply_(handle_, blas::kTransposed, blas::kPlain, n, n, n, &one, matrices, product.type,
                    n, matrices + kMatrixBytes, product.type, n, &zero, matrices + 2 * kMatrixBytes,
                    product.type, n, product.arithmetic, blas::kDefaultAlgorithm));
  }

  // The same for kFp8Product, into bf16. Returns whether cuBLASLt took it. Its sums stay in the
  // tensor cores, as those of attention kernels do.
  bool multiply_fp8(std::byte* matrices) const {
    const int n = kFp8Product.size;
    const Description product =
        describe<blas::lt::CreateProduct>("cublasLtMatmulDesc", kFp8Product.arithmetic, CUDA_R_32F);
    const auto layout = [&](cudaDataType type) {
      return describe<blas::lt::CreateLayout>("cublasLtMatrixLayout", type, n, n, n);
    };
    const Description operand = layout(kFp8Product.type);
    const Description result = layout(CUDA_R_16BF);
    const auto set = [&](blas::lt::Attribute attribute, const auto& value) {
      check(library_.get<blas::lt::Set>("cublasLtMatmulDescSetAttribute")(product.get(), attribute,
                                                                          &value, sizeof value));
    };
    set(blas::lt::kOperationOfA, blas::kTransposed);
    set(blas::lt::kFastSums, std::int8_t{1});
    const float one = 1;
    const float zero = 0;
    std::byte* out = matrices + 2 * kMatrixBytes;
    std::byte* workspace = matrices + kMatrixBytes / 2;  // the half that the first operand leaves
    return library_.get<blas::lt::Multiply>("cublasLtMatmul")(
               handle_, product.get(), &one, matrices, operand.get(), matrices + kMatrixBytes,
               operand.get(), &zero, out, result.get(), out, result.get(), nullptr, workspace,
               kMatrixBytes / 2, stream_) == blas::kSuccess;
  }

 private:
  using Description = std::unique_ptr<void, blas::lt::Destroy>;

  template <class Create>
  Description describe(const std::string& kind, auto... arguments) const {
    const auto destroy = library_.get<blas::lt::Destroy>((kind + "Destroy").c_str());
    void* made = nullptr;
    check(library_.get<Create>((kind + "Create").c_str())(&made, arguments...));
    return {made, destroy};
  }

  void check(blas::Status status) const {
    if (status == blas::kSuccess) return;
    throw std::runtime_error(
        fmt::format("cuBLAS cannot measure the GPU's peak: {}",
                    library_.get<blas::StatusText>("cublasGetStatusString")(status)));
  }

  Library library_ = load_toolkit_part({"libcublas", "cublas"}, driver_version());
  blas::Multiply multiply_ = library_.get<blas::Multiply>("cublasGemmEx");
  blas::Destroy destroy_ = library_.get<blas::Destroy>("cublasDestroy_v2");
  blas::Handle handle_ = nullptr;
  CUstream stream_;
};

}  // namespace

Peaks measure_peaks(const Gpu& gpu, const std::function<Round(const Call&)>& time, bool quick) {
  const Cublas cublas(gpu.stream());
  const auto best_s = [&](const Call& call) {
    call();
    gpu.synchronize();
    double best_us = std::numeric_limits<double>::infinity();
    std::string voided;
    for (int attempt = 0; attempt < (quick ? 2 : 6); ++attempt) {
      const Round round = time(call);
      voided = round.voided;
      if (voided.empty()) best_us = std::min(best_us, round.median_us);
      std::this_thread::sleep_for(std::chrono::duration<double, std::micro>(2 * round.median_us));
    }
    if (best_us == std::numeric_limits<double>::infinity()) {
      throw std::runtime_error("the GPU's peaks cannot be timed: " + voided);
    }
    return best_us / 1e6;
  };

  // What L2 keeps of this from one try to the next is a thirty-second at most.
  const std::size_t bytes = std::max(32 * gpu.l2_bytes(), 3 * kMatrixBytes);
  const Memory memory(allocate(bytes));
  gpu.scramble(memory.get(), bytes, 0, Gpu::kReadableBits);
  Peaks peaks{.cache_bytes = static_cast<std::int64_t>(gpu.l2_bytes())};
  peaks.launch_us = best_s([&] { gpu.wait(0); }) * 1e6;
  peaks.bytes_per_s = bytes / best_s([&] { gpu.read(memory.get(), bytes); });
  // A quarter, since each half of a large L2 keeps its own copy.
  constexpr int kRepeats = 256;
  const std::size_t cached = gpu.l2_bytes() / 4;
  peaks.cached_bytes_per_s =
      cached * kRepeats / best_s([&] { gpu.read(memory.get(), cached, kRepeats); });

  const auto measure = [&](const ProductKind& product, const Call& call) {
    gpu.scramble(memory.get(), 2 * kMatrixBytes, product.one, product.sign_and_fraction);
    const double flops = 2.0 * product.size * product.size * product.size / product.passes;
    double& peak = peaks.flops_per_s[std::string(name_of(product.dtype))];
    peak = std::max(peak, flops / best_s(call));
  };
  const bool before_ampere = gpu.capability() < 80;
  for (const ProductKind& product : kProducts) {
    if (before_ampere && (product.dtype == DType::bf16 || product.passes > 1)) continue;
    measure(product, [&] { cublas.multiply(product, memory.get()); });
  }
  // A cuBLAS that is older than the chip may have no such product. The other peaks still hold.
  if (gpu.capability() >= kFirstFp8Chip && cublas.multiply_fp8(memory.get())) {
    measure(kFp8Product, [&] {
      if (!cublas.multiply_fp8(memory.get()))
        throw std::runtime_error("cuBLASLt failed on a product that it took before");
    });
  }
  return peaks;
}

}  // namespace sdpa::cuda
