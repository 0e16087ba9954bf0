// ggml's Q8_0 and Q4_0, which are the harness's int8 and int4 under `kv_scale: block32`. A block is
// its scale in fp16 and then its 32 codes, so the harness's tensors have to be repacked.
#pragma once

#include <ggml.h>
#include <sdpa_bench/backend.h>

#include <optional>

namespace sdpa::ggml {

std::optional<ggml_type> block_type_of(const DLTensor& codes);

// `blocks` is contiguous, and has the type and the shape of `codes`.
void pack_blocks(const DLTensor& codes, const DLTensor& scales, const ggml_tensor& blocks);

}  // namespace sdpa::ggml
