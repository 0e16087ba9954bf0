// The driver's encoder of tensor maps, held to the rules that cuda.h gives for it.
#include "tests/ptx/tensor_map.h"

#include "tests/mock_gpu/chip.h"
#include "tests/mock_gpu/mock_gpu.h"

CUresult cuTensorMapEncodeTiled(CUtensorMap* encoded, CUtensorMapDataType type, cuuint32_t rank,
                                void* data, const cuuint64_t* extents, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  using sdpa::ptx::TensorMap;
  const bool is_modelled =
      (type == CU_TENSOR_MAP_DATA_TYPE_FLOAT16 || type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16) &&
      rank == TensorMap::kRank && box[0] * TensorMap::kElementBytes == TensorMap::kRowBytes &&
      interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && swizzle == CU_TENSOR_MAP_SWIZZLE_128B &&
      fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
  if (!is_modelled || mock::chip().capability < 90) return CUDA_ERROR_NOT_SUPPORTED;

  TensorMap map{.data = reinterpret_cast<std::uint64_t>(data)};
  bool valid = reinterpret_cast<std::uintptr_t>(encoded) % 64 == 0 && map.data % 16 == 0;
  for (int axis = 0; axis < TensorMap::kRank; ++axis) {
    const cuuint64_t stride = axis == 0 ? TensorMap::kElementBytes : strides[axis - 1];
    valid = valid && extents[axis] > 0 && extents[axis] <= cuuint64_t{1} << 32 && box[axis] > 0 &&
            box[axis] <= 256 && (axis == 0 || stride % 16 == 0) && stride < cuuint64_t{1} << 40;
    if (steps[axis] != 1) return CUDA_ERROR_NOT_SUPPORTED;
    map.extent[axis] = static_cast<std::int64_t>(extents[axis]);
    map.stride[axis] = static_cast<std::int64_t>(stride);
    map.box[axis] = static_cast<int>(box[axis]);
  }
  if (!valid) return CUDA_ERROR_INVALID_VALUE;
  std::memcpy(encoded, &map, sizeof map);
  return CUDA_SUCCESS;
}
