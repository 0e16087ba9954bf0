// cuBLAS, with cuBLASLt in the same file. The products that measure the peaks only take time. The
// batched one of `math` is computed by OpenBLAS, which has the same column-major convention.
#include <cblas.h>
#include <cublasLt.h>
#include <cublas_v2.h>

#include <vector>

#include "tests/mock_gpu/chip.h"
#include "tests/mock_gpu/mock_gpu.h"
#include "tests/ptx/instructions/numbers.h"

namespace {

struct Matrices {
  const void* data;
  cudaDataType type;
  int rows, columns, leading;
  long long stride;

  bool is_valid(int batch) const {
    if (rows < 1 || columns < 1 || leading < rows) return false;
    const std::size_t size = type == CUDA_R_32F ? 4 : 2;
    const std::size_t elements = (batch - 1) * stride + (columns - 1LL) * leading + rows;
    const auto first = reinterpret_cast<std::uint64_t>(data);
    const std::span<std::byte> memory = mock::allocation_at(first);
    return first % size == 0 && first + elements * size <=
                                    reinterpret_cast<std::uint64_t>(memory.data()) + memory.size();
  }

  float at(long long index) const {
    using sdpa::ptx::Format;
    if (type == CUDA_R_32F) return static_cast<const float*>(data)[index];
    return widen(type == CUDA_R_16F ? Format::f16 : Format::bf16,
                 static_cast<const std::uint16_t*>(data)[index]);
  }

  std::vector<float> widened(int matrix) const {
    std::vector<float> dense;
    dense.reserve(static_cast<std::size_t>(rows) * columns);
    for (long long column = 0; column < columns; ++column) {
      for (int row = 0; row < rows; ++row)
        dense.push_back(at(matrix * stride + column * leading + row));
    }
    return dense;
  }
};

double product_us(double flops, cudaDataType type, cublasComputeType_t arithmetic) {
  const double rate = type != CUDA_R_32F                           ? mock::kHalfFlopsPerS
                      : arithmetic == CUBLAS_COMPUTE_32F_FAST_TF32 ? mock::kTf32FlopsPerS
                                                                   : mock::kFmaFlopsPerS;
  return flops / rate * 1e6;
}

}  // namespace

struct cublasContext {
  CUstream stream = nullptr;
};

cublasStatus_t cublasCreate_v2(cublasHandle_t* to) {
  *to = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m,
                            int n, int k, const void*, const void*, cudaDataType type, int,
                            const void*, cudaDataType, int, const void*, void*, cudaDataType, int,
                            cublasComputeType_t arithmetic, cublasGemmAlgo_t) {
  mock::launch(handle->stream, {"gemm", product_us(2.0 * m * n * k, type, arithmetic)});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a,
                                          cublasOperation_t op_b, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType type_a,
                                          int lda, long long stride_a, const void* b,
                                          cudaDataType type_b, int ldb, long long stride_b,
                                          const void* beta, void* c, cudaDataType type_c, int ldc,
                                          long long stride_c, int batch,
                                          cublasComputeType_t arithmetic, cublasGemmAlgo_t) {
  const bool turn_a = op_a == CUBLAS_OP_T;
  const bool turn_b = op_b == CUBLAS_OP_T;
  const Matrices left{a, type_a, turn_a ? k : m, turn_a ? m : k, lda, stride_a};
  const Matrices right{b, type_b, turn_b ? n : k, turn_b ? k : n, ldb, stride_b};
  const Matrices result{c, type_c, m, n, ldc, stride_c};
  if (type_a != type_b || type_c != CUDA_R_32F || batch < 1 || !left.is_valid(batch) ||
      !right.is_valid(batch) || !result.is_valid(batch)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (type_a == CUDA_R_16BF && mock::chip().capability < 80) return CUBLAS_STATUS_NOT_SUPPORTED;
  const auto multiply = [=, factor = *static_cast<const float*>(alpha),
                         kept = *static_cast<const float*>(beta)] {
    openblas_set_num_threads(1);
    for (int i = 0; i < batch; ++i) {
      cblas_sgemm(CblasColMajor, turn_a ? CblasTrans : CblasNoTrans,
                  turn_b ? CblasTrans : CblasNoTrans, m, n, k, factor, left.widened(i).data(),
                  left.rows, right.widened(i).data(), right.rows, kept,
                  static_cast<float*>(c) + i * stride_c, ldc);
    }
    return product_us(2.0 * batch * m * n * k, type_a, arithmetic);
  };
  mock::launch(handle->stream, {.name = "gemm", .time_us = mock::kLaunchUs, .compute = multiply});
  return CUBLAS_STATUS_SUCCESS;
}

// A product's description holds its operation on A. A layout holds its type, rows and columns.
cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* to, cublasComputeType_t,
                                        cudaDataType) {
  *to = new cublasLtMatmulDescOpaque_t{{CUBLAS_OP_N}};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) {
  delete product;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  if (bytes != (attribute == CUBLASLT_MATMUL_DESC_FAST_ACCUM ? 1 : 4))
    return CUBLAS_STATUS_INVALID_VALUE;
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) product->data[0] = *static_cast<const int*>(value);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* to, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t) {
  *to = new cublasLtMatrixLayoutOpaque_t{{static_cast<uint64_t>(type), rows, columns}};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  delete layout;
  return CUBLAS_STATUS_SUCCESS;
}

// It takes only fp8, with A transposed.
cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t product, const void*,
                              const void*, cublasLtMatrixLayout_t a, const void*,
                              cublasLtMatrixLayout_t, const void*, const void*,
                              cublasLtMatrixLayout_t, void*, cublasLtMatrixLayout_t d,
                              const cublasLtMatmulAlgo_t*, void*, size_t, cudaStream_t stream) {
  if (mock::chip().capability < 89 || mock::has_fault("no_fp8_product") ||
      a->data[0] != CUDA_R_8F_E4M3 || product->data[0] != CUBLAS_OP_T) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const double flops = 2.0 * a->data[1] * d->data[1] * d->data[2];
  mock::launch(stream, {"gemm", flops / mock::kFp8FlopsPerS * 1e6});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t, void*, size_t) {
  return CUBLAS_STATUS_SUCCESS;
}
const char* cublasGetStatusString(cublasStatus_t) { return "the mock refuses"; }

cublasStatus_t cublasGetProperty(libraryPropertyType part, int* to) {
  *to = part == MAJOR_VERSION ? CUBLAS_VER_MAJOR : part == MINOR_VERSION ? CUBLAS_VER_MINOR : 0;
  return CUBLAS_STATUS_SUCCESS;
}
