// A driver for CUDA 13.0, with what came after 12.2.
#include "tests/mock_gpu/state.h"

// NOLINTBEGIN(readability-identifier-naming): the driver's own names
extern "C" CUresult cuCtxRecordEvent(CUcontext, CUevent event) {
  event->at_ns = mock::all_busy_until;
  return CUDA_SUCCESS;
}

extern "C" CUresult cuCtxWaitEvent(CUcontext, CUevent event) {
  mock::all_wait_until = event->at_ns;
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-identifier-naming)

namespace mock {

const int kServedCuda = 13000;

const char* driver_release() { return "580.0"; }

void* newer_entry_point(std::string_view name, int version) {
  if (version < 12050) return nullptr;
  if (name == "cuCtxRecordEvent") return reinterpret_cast<void*>(cuCtxRecordEvent);
  if (name == "cuCtxWaitEvent") return reinterpret_cast<void*>(cuCtxWaitEvent);
  return nullptr;
}

}  // namespace mock
