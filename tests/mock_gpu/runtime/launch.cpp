// The runtime's kernels: those that nvcc's start-up code registers, and their launches.
#include <fatbinary_section.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <cstdlib>
#include <fstream>
#include <map>

#include "tests/mock_gpu/chip.h"
#include "tests/mock_gpu/runtime/fat_binary.h"
#include "tests/mock_gpu/runtime/runtime.h"
#include "tests/mock_gpu/settings.h"
#include "tests/ptx/kernel.h"

namespace mock {
namespace {

namespace ptx = sdpa::ptx;

// A time that is the same in every run, and means nothing else.
constexpr double kInstructionUs = 1e-3;
constexpr std::size_t kUsualSharedBytes = 48 << 10;

struct Module {
  const void* fat_binary;
  std::optional<std::string> ptx;
};

struct Function {
  Module* module;
  const char* name;
  std::size_t allowed_shared_bytes = kUsualSharedBytes;
  std::optional<ptx::Kernel> kernel;
};

struct Failure : std::runtime_error {
  Failure(cudaError_t status, const std::string& message)
      : std::runtime_error(message), status(status) {}
  cudaError_t status;
};

std::map<const void*, Function>& functions() {
  static std::map<const void*, Function> all;
  return all;
}

bool log_kernel(const char* event, const char* name) {
  const char* path = std::getenv("SDPA_MOCK_KERNELS");
  return path == nullptr || std::ofstream(path, std::ios::app)
                                << std::string(event) + " " + name + "\n";
}

void plant(const std::string& edit, std::string& ptx) {
  const std::size_t arrow = edit.find("=>");
  const std::string old = edit.substr(0, arrow);
  if (arrow == std::string::npos || old.empty()) {
    throw std::runtime_error("SDPA_MOCK_EDIT is OLD=>NEW");
  }
  const auto has_old = [&](const auto& registered) {
    const auto text = ptx_of(registered.second.module->fat_binary, chip().capability);
    return text && text->find(old) != std::string::npos;
  };
  if (ptx.find(old) == std::string::npos && std::ranges::none_of(functions(), has_old)) {
    throw std::runtime_error("SDPA_MOCK_EDIT plants nothing: no kernel here has '" + old + "'");
  }
  boost::replace_all(ptx, old, edit.substr(arrow + 2));
}

const std::string& ptx_for_chip(Module& module) {
  if (module.ptx) return *module.ptx;
  const int capability = chip().capability;
  const bool may_compile = std::getenv("SDPA_MOCK_NO_JIT") == nullptr;
  if (may_compile || has_machine_code(module.fat_binary, capability)) {
    module.ptx = ptx_of(module.fat_binary, capability);
  }
  if (!module.ptx) throw Failure(cudaErrorNoKernelImageForDevice, "no code for this chip");
  if (const char* edit = std::getenv("SDPA_MOCK_EDIT")) plant(edit, *module.ptx);
  return *module.ptx;
}

const ptx::Kernel& kernel_of(Function& function) {
  if (!function.kernel) {
    function.kernel = ptx::load_kernel(ptx_for_chip(*function.module), function.name);
    ptx::require(log_kernel("ran", function.name), "SDPA_MOCK_KERNELS cannot be written");
  }
  return *function.kernel;
}

ptx::Launch checked_launch(const cudaLaunchConfig_t& config, Function& function) {
  const auto demand = [](bool condition, const char* otherwise) {
    if (!condition) throw Failure(cudaErrorInvalidValue, otherwise);
  };
  const auto length = [&](const auto& size) {
    demand(size.x > 0 && size.y == 1 && size.z == 1, "a size is 0, or has more than one axis");
    return size.x;
  };
  ptx::Launch launch{length(config.gridDim), length(config.blockDim), 1, config.dynamicSmemBytes};
  for (const cudaLaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    demand(attribute.id == cudaLaunchAttributeClusterDimension, "an unknown launch attribute");
    demand(chip().capability >= 90, "clusters need sm_90");
    launch.cluster = length(attribute.val.clusterDim);
  }
  demand(launch.cluster <= 8 && launch.blocks % launch.cluster == 0, "an invalid cluster size");
  demand(launch.shared_bytes <= function.allowed_shared_bytes,
         "more shared memory than the kernel was allowed");
  demand(std::cmp_less_equal(launch.threads, kernel_of(function).most_threads),
         "more threads than the kernel's bound");
  return launch;
}

std::mt19937& order() {
  static std::mt19937 random(number_setting("SDPA_MOCK_SEED", 0, 1));
  return random;
}

}  // namespace
}  // namespace mock

using namespace mock;

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute which, int bytes) {
  if (which != cudaFuncAttributeMaxDynamicSharedMemorySize || bytes > chip().shared_per_block) {
    return fail(cudaErrorInvalidValue, "more shared memory than the chip has");
  }
  functions().at(stub).allowed_shared_bytes = bytes;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub,
                                void** arguments) try {
  Function& function = functions().at(stub);
  const ptx::Launch grid = checked_launch(*config, function);
  const ptx::Kernel& kernel = kernel_of(function);
  const auto interpret = [&kernel, grid, parameters = ptx::pack_arguments(kernel, arguments)] {
    return kInstructionUs * ptx::run(kernel, grid, parameters, reachable_memory, order());
  };
  launch(stream_or_default(config->stream),
         {.name = function.name, .time_us = kLaunchUs, .compute = interpret});
  return cudaSuccess;
} catch (const Failure& failure) {
  return fail(failure.status, failure.what());
} catch (const std::runtime_error& error) {
  return fail(cudaErrorInvalidPtx, error.what());
}

extern "C" {

void** __cudaRegisterFatBinary(const __fatBinC_Wrapper_t* wrapper) {
  return reinterpret_cast<void**>(new Module{wrapper->data});
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void** module) { delete reinterpret_cast<Module*>(module); }

void __cudaRegisterFunction(void** module, const char* stub, char*, const char* name, int, uint3*,
                            uint3*, dim3*, dim3*, int*) {
  functions().insert_or_assign(stub, Function{reinterpret_cast<Module*>(module), name});
  log_kernel("has", name);
}

// Every kernel's stub refers to these, and only <<< >>> would call them.
cudaError_t __cudaPopCallConfiguration() { return cudaErrorNotSupported; }
cudaError_t __cudaGetKernel() { return cudaErrorNotSupported; }
cudaError_t __cudaLaunchKernel() { return cudaErrorNotSupported; }
cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t) {
  return cudaErrorNotSupported;
}

}  // extern "C"
