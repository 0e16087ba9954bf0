// Preloaded before oneDNN. The first compilation in a process returns the dnnl_status_t that
// SDPA_ONEDNN_STATUS holds, and later ones are oneDNN's own.
#include <dlfcn.h>

#include <cstddef>
#include <cstdlib>
#include <string>
#include <utility>

extern "C" int dnnl_graph_partition_compile(void* partition, void* compiled, std::size_t inputs,
                                            void* input_list, std::size_t outputs,
                                            void* output_list, void* engine) {
  static const char* status = std::getenv("SDPA_ONEDNN_STATUS");
  if (status != nullptr) return std::stoi(std::exchange(status, nullptr));
  const auto real = reinterpret_cast<decltype(&dnnl_graph_partition_compile)>(
      dlsym(dlopen("libdnnl.so.3", RTLD_LAZY | RTLD_NOLOAD), __func__));
  return real(partition, compiled, inputs, input_list, outputs, output_list, engine);
}
