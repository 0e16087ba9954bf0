// Where `sdpa_bench.use` sends a call of PyTorch's scaled_dot_product_attention.
#pragma once

#include "bench/analysis/analysis.h"

namespace sdpa {

// Whether that function can say all of its case, in the way that it was measured.
bool is_pytorch_call(const Entry& entry);

// What keeps a ranked entry's backend from serving such calls, as advice to its user; or empty.
std::string why_not_routed(const Analysis& analysis, const Entry& entry);

// Beyond the noise, and with what new shapes cost.
bool is_clearly_faster(const Entry& entry, const Entry& today);

// The entries that may serve a case, the quickest first. Each is verified and exact. Today's
// backend stays ahead of those that are not clearly faster.
std::vector<const Entry*> routes_of(const Analysis& analysis, const RankedCase& ranked);

// SDPBackend's name for the kernel that a torch.* backend forces, or empty.
std::string forced_kernel_of(const BackendInfo& backend);

}  // namespace sdpa
