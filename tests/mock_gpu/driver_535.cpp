// The oldest supported driver. It has only what the headers of CUDA 12.2 declare.
#include "tests/mock_gpu/state.h"

namespace mock {

const int kServedCuda = 12020;

const char* driver_release() { return "535.0"; }

void* newer_entry_point(std::string_view, int) { return nullptr; }

}  // namespace mock
