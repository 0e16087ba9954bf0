// CUPTI, which is loaded at run time, and its statuses as exceptions.
//
// The code is compiled against the headers of 12.6, the first release with a range profiler. Later
// ones take its structs by their size, and the fields of records that are read have never moved.
#pragma once

#include <cupti_result.h>

#include <stdexcept>
#include <string>

namespace sdpa::cuda {

// Its message says what a user can do, where the status has a known remedy.
class CuptiError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  CuptiError(CUptiResult status, const char* what);
};

inline void check(CUptiResult status, const char* what) {
  if (status != CUPTI_SUCCESS) throw CuptiError(status, what);
}

// Comes before any call. Returns its version. Later calls keep to the same library. Throws
// where there is none, or where the one that the process holds cannot be used.
std::string load_cupti(int driver_version, bool for_counters);

// Throws CuptiError where the CUPTI that was loaded is too old to count.
void require_range_profiler();

// Throws CuptiError where it has no such function.
void* cupti_function(const char* name);

#define SDPA_CUPTI_FUNCTION(function)                                                     \
  [] {                                                                                    \
    static const auto found =                                                             \
        reinterpret_cast<decltype(&(function))>(::sdpa::cuda::cupti_function(#function)); \
    return found;                                                                         \
  }()

#define SDPA_CUPTI(function, ...) \
  ::sdpa::cuda::check(SDPA_CUPTI_FUNCTION(function)(__VA_ARGS__), #function)

// Calls a function of the profiler's API with the fields given, and returns them as it left them.
#define SDPA_CUPTI_WITH(function, Params, ...)                      \
  [&] {                                                             \
    Params params{.structSize = Params##_STRUCT_SIZE, __VA_ARGS__}; \
    SDPA_CUPTI(function, &params);                                  \
    return params;                                                  \
  }()

}  // namespace sdpa::cuda
