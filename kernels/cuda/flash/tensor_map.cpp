#include "kernels/cuda/flash/tensor_map.h"

#include <cudaTypedefs.h>
#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace sdpa::kernels::cuda::hopper {
namespace {

constexpr std::int64_t kElementBytes = 2;

// Asking the driver for it at run time spares a link to the driver, which a machine may lack. The
// runtime's own look-ups differ between its versions.
PFN_cuTensorMapEncodeTiled_v12000 find_encoder() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = driver != nullptr ? dlsym(driver, "cuTensorMapEncodeTiled") : nullptr;
  if (function == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

CUtensorMapDataType type_of(DType dtype) {
  if (dtype == DType::fp16) return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  if (dtype == DType::bf16) return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  refuse_dtype(dtype);
}

// An axis of size 1 may have any stride, so it gets one that the encoder takes.
std::int64_t stride_bytes(const Tensor& tensor, int axis) {
  return kElementBytes * (tensor.shape[axis] == 1 ? tensor.shape[3] : tensor.stride[axis]);
}

}  // namespace

bool suits_tma(const Tensor& tensor) {
  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t bytes = stride_bytes(tensor, axis);
    if (bytes <= 0 || bytes % 16 != 0 || bytes >= std::int64_t{1} << 40) return false;
  }
  return tensor.shape[3] * kElementBytes % 16 == 0;
}

void encode_tensor_map(CUtensorMap& map, const Tensor& tensor, int rows) {
  static const auto encode = find_encoder();
  cuuint64_t extents[4];
  cuuint64_t strides[3];
  for (int i = 0; i < 4; ++i) extents[i] = tensor.shape[3 - i];
  for (int i = 0; i < 3; ++i) strides[i] = stride_bytes(tensor, 2 - i);
  const cuuint32_t box[] = {kBoxColumns, static_cast<cuuint32_t>(rows), 1, 1};
  const cuuint32_t steps[] = {1, 1, 1, 1};
  const CUresult status =
      encode(&map, type_of(tensor.dtype), 4, tensor.data, extents, strides, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw std::runtime_error("cuTensorMapEncodeTiled: driver error " + std::to_string(status));
  }
}

}  // namespace sdpa::kernels::cuda::hopper
