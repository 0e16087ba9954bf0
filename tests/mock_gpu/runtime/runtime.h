// A stand-in for the CUDA runtime on the mock's driver. It runs the PTX that a built program or
// plugin holds on the interpreter of tests/ptx. These variables steer it:
//
//   SDPA_MOCK_SEED        the order of warps and blocks
//   SDPA_MOCK_EDIT        OLD=>NEW, to replace in the PTX: a planted fault
//   SDPA_MOCK_KERNELS     a file, to which "has NAME" and "ran NAME" are added for each kernel
//   SDPA_MOCK_NO_JIT      if set, a kernel with no machine code for the chip fails
#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "tests/mock_gpu/mock_gpu.h"

namespace mock {

// Keeps the message for cudaGetErrorString, and returns the status.
cudaError_t fail(cudaError_t status, std::string message);

CUstream stream_or_default(cudaStream_t stream);

// A device's allocation or registered host memory, or an empty span.
std::span<std::byte> reachable_memory(std::uint64_t address);

}  // namespace mock
