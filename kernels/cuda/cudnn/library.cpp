#include "kernels/cuda/cudnn/library.h"

#include <algorithm>
#include <string>
#include <vector>

#include "kernels/cuda/common/runtime.h"
#include "kernels/cuda/cudnn/form.h"
#include "kernels/cuda/cudnn/graph.h"
#include "kernels/cuda/cudnn/status.h"

namespace sdpa::kernels::cuda::cudnn {
namespace {

// One for the life of the process: cudnnCreate takes longer than most cases.
cudnnHandle_t handle = nullptr;

DeviceBuffer lengths_of(const Problem& p, int Band::* side) {
  std::vector<std::int32_t> lengths(backward_needs_lengths(p) ? p.batch : 0);
  for (std::size_t b = 0; b < lengths.size(); ++b)
    lengths[b] = p.host_band(static_cast<int>(b)).*side;
  return DeviceBuffer(lengths);
}

class LibraryPlan : public Plan {
 public:
  explicit LibraryPlan(const Problem& p)
      : seq_q_(lengths_of(p, &Band::seq_q)),
        seq_kv_(lengths_of(p, &Band::seq_kv)),
        seed_(DeviceBuffer::zeroed(p.dropout != 0 ? sizeof drawn_with_ : 0)),
        offset_(DeviceBuffer::zeroed(p.dropout != 0 ? sizeof(std::int64_t) : 0)),
        fp8_(std::vector<Fp8Scalars>(p.q_scale ? 1 : 0)) {
    const Extras extras{seq_q_.as(), seq_kv_.as(), seed_.as(), offset_.as(), fp8_.as<Fp8Scalars>()};
    const Target target{.handle = handle, .capability = device_properties().capability};
    forward_ = forward_graph(p, extras, target);
    forward_->compile();
    host().note("engine", forward_->engine().c_str());
    std::int64_t bytes = forward_->workspace_bytes();
    if (p.pass != SDPA_PASS_FORWARD) {
      backward_ = backward_graph(p, extras, target);
      backward_->compile();
      host().note("backward_engine", backward_->engine().c_str());
      bytes = std::max(bytes, backward_->workspace_bytes());
    }
    workspace_ = DeviceBuffer(bytes);
  }

  void forward(const SdpaCall& call) override { execute(*forward_, call); }
  void backward(const SdpaCall& call) override { execute(*backward_, call); }

 private:
  void execute(Graph& graph, const SdpaCall& call) {
    // cuDNN reads the seed on the device. Timed calls share one, and so copy nothing.
    if (seed_.as() != nullptr && call.seed != drawn_with_) {
      drawn_with_ = call.seed;
      check(cudaMemcpyAsync(seed_.as(), &drawn_with_, sizeof drawn_with_, cudaMemcpyHostToDevice,
                            stream_of(call)),
            "copying the dropout seed");
    }
    check_cudnn(cudnnSetStream(handle, stream_of(call)), "cudnnSetStream");
    graph.execute(handle, workspace_.as());
  }

  std::uint64_t drawn_with_ = 0;
  DeviceBuffer seq_q_, seq_kv_, seed_, offset_, fp8_, workspace_;
  std::unique_ptr<Graph> forward_, backward_;
};

}  // namespace

void open_library() {
  refuse_old_library(cudnnGetVersion(), "found");
  refuse_old_library(CUDNN_VERSION, "was built with");
  refuse_old_chip(device_properties().capability);
  host().note("cudnn", version_text(cudnnGetVersion()).c_str());
  check_cudnn(cudnnCreate(&handle), "cudnnCreate");
}

std::unique_ptr<Plan> library_plan(const Problem& problem) {
  for (int b = 0; b < problem.batch && cudnnGetVersion() < 92500; ++b) {
    refuse_if(problem.host_band(b).seq_kv == 0,
              "cuDNN takes an entry without keys only from 9.25 on");
  }
  return std::make_unique<LibraryPlan>(problem);
}

}  // namespace sdpa::kernels::cuda::cudnn
