// The little of cuBLAS that the peaks need. Its own header comes only with a toolkit, or in a wheel
// of 400 MB. tests/unit/cuda_device holds these to that header.
#pragma once

#include <cuda.h>
#include <library_types.h>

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

}  // namespace sdpa::cuda::blas
