// Compiles only if the device's declarations of cuBLAS are those of the toolkit's header.
#include "bench/device/cuda/cublas_api.h"

#include <cublasLt.h>
#include <cublas_v2.h>

#include <type_traits>

namespace sdpa::cuda::blas {
namespace {

// An enumeration is passed as an int, and cuBLASLt's own objects as pointers to void.
template <class T>
constexpr bool kOpaque =
    std::is_same_v<T, cublasLtHandle_t> || std::is_same_v<T, cublasLtMatmulDesc_t> ||
    std::is_same_v<T, cublasLtMatrixLayout_t>;

template <class T>
auto passed() {
  if constexpr (std::is_enum_v<T> && sizeof(T) == sizeof(int)) {
    return int{};
  } else if constexpr (kOpaque<T>) {
    return std::add_pointer_t<void>{};
  } else if constexpr (kOpaque<std::remove_pointer_t<T>>) {
    return std::add_pointer_t<void*>{};
  } else if constexpr (std::is_same_v<T, const cublasLtMatmulAlgo_t*>) {
    return std::add_pointer_t<const void>{};
  } else {
    return T{};
  }
}

template <class T>
using Passed = decltype(passed<T>());

template <class Result, class... Arguments>
auto as_passed(Result (*)(Arguments...)) -> Passed<Result> (*)(Passed<Arguments>...);

template <class Ours, auto Theirs>
constexpr bool kAgree = std::is_same_v<decltype(as_passed(Ours())), decltype(as_passed(Theirs))>;

// The header overloads the name.
using GemmEx = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                  int, const void*, const void*, cudaDataType, int, const void*,
                                  cudaDataType, int, const void*, void*, cudaDataType, int,
                                  cublasComputeType_t, cublasGemmAlgo_t);

static_assert(kAgree<Create, cublasCreate_v2> && kAgree<Destroy, cublasDestroy_v2>);
static_assert(kAgree<SetStream, cublasSetStream_v2> && kAgree<StatusText, cublasGetStatusString>);
static_assert(kAgree<Multiply, static_cast<GemmEx>(cublasGemmEx)>);
static_assert(kSuccess == CUBLAS_STATUS_SUCCESS && kDefaultAlgorithm == CUBLAS_GEMM_DEFAULT);
static_assert(kPlain == CUBLAS_OP_N && kTransposed == CUBLAS_OP_T);
static_assert(kFp32 == CUBLAS_COMPUTE_32F && kTf32 == CUBLAS_COMPUTE_32F_FAST_TF32);

static_assert(kAgree<lt::CreateProduct, cublasLtMatmulDescCreate> &&
              kAgree<lt::CreateLayout, cublasLtMatrixLayoutCreate>);
static_assert(kAgree<lt::Destroy, cublasLtMatmulDescDestroy> &&
              kAgree<lt::Destroy, cublasLtMatrixLayoutDestroy>);
static_assert(kAgree<lt::Set, cublasLtMatmulDescSetAttribute> &&
              kAgree<lt::Multiply, cublasLtMatmul>);
static_assert(lt::kOperationOfA == CUBLASLT_MATMUL_DESC_TRANSA &&
              lt::kFastSums == CUBLASLT_MATMUL_DESC_FAST_ACCUM);

}  // namespace
}  // namespace sdpa::cuda::blas
