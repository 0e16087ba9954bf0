#include "kernels/cuda/math/blas.h"

#include <new>
#include <string>

namespace sdpa::kernels::cuda::math {
namespace {

// What NVIDIA advises for Hopper. Without one, cuBLAS allocates inside a captured graph.
constexpr std::size_t kWorkspaceBytes = std::size_t{32} << 20;

void check(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw std::bad_alloc();
  throw std::runtime_error(std::string(what) + ": " + cublasGetStatusString(status));
}

cublasHandle_t create_handle() {
  cublasHandle_t handle = nullptr;
  check(cublasCreate(&handle), "cublasCreate");
  return handle;
}

cudaDataType type_of(DType dtype) {
  if (dtype == DType::fp16) return CUDA_R_16F;
  if (dtype == DType::bf16) return CUDA_R_16BF;
  if (dtype == DType::fp32) return CUDA_R_32F;
  refuse_dtype(dtype);
}

}  // namespace

Blas::Blas() : workspace_(kWorkspaceBytes), handle_(create_handle(), cublasDestroy) {}

void Blas::use_stream(cudaStream_t stream) {
  check(cublasSetStream(handle_.get(), stream), "cublasSetStream");  // which forgets the workspace
  check(cublasSetWorkspace(handle_.get(), workspace_.as(), kWorkspaceBytes), "cublasSetWorkspace");
}

// cuBLAS is column-major, so it is asked for the transpose: right' * left'. CUBLAS_COMPUTE_32F does
// not round fp32 factors to TF32.
void Blas::multiply(const ProductSize& size, const Factor& left, const Factor& right,
                    const Matrices& result, float kept) {
  const auto operation = [](const Factor& f) { return f.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  const Matrices& a = right.matrices;
  const Matrices& b = left.matrices;
  const float one = 1;
  check(cublasGemmStridedBatchedEx(
            handle_.get(), operation(right), operation(left), size.columns, size.rows, size.depth,
            &one, a.data, type_of(a.dtype), static_cast<int>(a.row_stride), a.unit_stride, b.data,
            type_of(b.dtype), static_cast<int>(b.row_stride), b.unit_stride, &kept, result.data,
            CUDA_R_32F, static_cast<int>(result.row_stride), result.unit_stride, size.units,
            CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "cublasGemmStridedBatchedEx");
}

std::string blas_version() {
  std::string version;
  for (const libraryPropertyType part : {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL}) {
    int number = 0;
    check(cublasGetProperty(part, &number), "cublasGetProperty");
    version += (version.empty() ? "" : ".") + std::to_string(number);
  }
  return version;
}

}  // namespace sdpa::kernels::cuda::math
