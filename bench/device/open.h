// Names a device, and opens it.
#pragma once

#include "bench/device/device.h"

namespace sdpa {

// Reads "cpu", "cuda" or "cuda:N". Throws InputError.
DLDevice parse_device(std::string_view text);
std::string name_of(DLDevice id);

// Throws NoGpu where it is absent, and std::runtime_error with the cure where it cannot be used.
std::unique_ptr<Device> open_device(DLDevice id, const DeviceOptions& options);

// Replaces what is automatic by the device's default. Throws InputError for what it cannot do.
Measure resolve(Measure measure, DLDevice id);

}  // namespace sdpa
