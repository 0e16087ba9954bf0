// The little of cuBLAS that the peaks need. Its own header comes only with a toolkit, or in a wheel
// of 400 MB. tests/unit/cuda_device holds these to that header.
#pragma once

#include <cuda.h>
#include <library_types.h>

#include <cstddef>
#include <cstdint>

struct cublasContext;  // NOLINT(readability-identifier-naming): cuBLAS's own name

namespace sdpa::cuda::blas {

using Handle = cublasContext*;
using Status = int;
using Operation = int;
using Arithmetic = int;
using Algorithm = int;

inline constexpr Status kSuccess = 0;
inline constexpr Operation kPlain = 0;
inline constexpr Operation kTransposed = 1;
inline constexpr Arithmetic kFp32 = 68;
inline constexpr Arithmetic kTf32 = 77;
inline constexpr Algorithm kDefaultAlgorithm = -1;

using Create = Status (*)(Handle*);
using Destroy = Status (*)(Handle);
using SetStream = Status (*)(Handle, CUstream);
using StatusText = const char* (*)(Status);
using Multiply = Status (*)(Handle, Operation, Operation, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType, int a_stride, const void* b, cudaDataType,
                            int b_stride, const void* beta, void* c, cudaDataType, int c_stride,
                            Arithmetic, Algorithm);

// Only cuBLASLt multiplies fp8. cuBLAS loads it, and its handle serves both.
namespace lt {

using Attribute = int;

inline constexpr Attribute kOperationOfA = 3;
inline constexpr Attribute kFastSums = 25;

// The pointers to void are a description of the product, those of matrices, and the handle.
using CreateProduct = Status (*)(void**, Arithmetic, cudaDataType of_alpha);
using CreateLayout = Status (*)(void**, cudaDataType, std::uint64_t rows, std::uint64_t columns,
                                std::int64_t stride);
using Destroy = Status (*)(void*);
using Set = Status (*)(void*, Attribute, const void* value, std::size_t bytes);
using Multiply = Status (*)(void* handle, void* product, const void* alpha, const void* a, void*,
                            const void* b, void*, const void* beta, const void* c, void*, void* d,
                            void*, const void* algorithm, void* workspace,
                            std::size_t workspace_bytes, CUstream);

}  // namespace lt
}  // namespace sdpa::cuda::blas
