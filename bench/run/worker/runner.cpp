#include "bench/run/worker/runner.h"

#include <algorithm>
#include <utility>

#include "bench/run/worker/backend.h"

namespace sdpa {

Runner::Runner(Context& context, const Case& c)
    : context_(context), backend_(context.backend), case_(c), problem_(c, context.device->id()) {
  problem_.require_features(backend_.features &
                            ~(backend_.forward ? 0 : std::uint64_t{SDPA_FEATURE_BACKWARD}));
  if (!backend_.accept) return;
  context_.announce("accept", 1);
  require_ok(backend_.accept(problem_.get()), "accept");
}

Runner::~Runner() {
  context_.device->set_inputs({});
  release();
}

void Runner::release() {
  if (!plan_) return;
  context_.announce("release", 1);
  void* plan = *std::exchange(plan_, std::nullopt);
  if (backend_.release) backend_.release(plan);
}

void Runner::allocate() {
  buffers_.emplace(*context_.device, case_);
  for (const auto& [role, shape] : shapes_of(case_)) problem_.bind(role, buffers_->data(role));
  const bool keeps_cache =
      case_.seq_q < case_.seq_kv && context_.setup.measure.kv_cache == KvCache::in_place;
  std::vector<InputMemory> inputs;
  for (const auto& [role, placement] : placements_of(case_)) {
    const std::size_t bytes = placement.shape.bytes();
    const bool is_operand = std::ranges::count(kOperands, operand_of(role)) > 0;
    if (!is_operand || bytes != shapes_of(case_).at(role).bytes()) continue;
    inputs.push_back({{buffers_->data(role), bytes}, operand_of(role) == Role::q || !keeps_cache});
  }
  context_.device->set_inputs(inputs);
}

Case Runner::as_given() const {
  Case c = case_;
  if (!nan_slots_) c.unused_slots = UnusedSlots::finite;
  return c;
}

void Runner::load(const Tensors& inputs) {
  buffers_->write_inputs(as_given(), inputs);
  buffers_->poison_outputs();
}

void Runner::prepare() {
  context_.announce("prepare", kPreparationTimeouts);
  void* plan = nullptr;
  (was_prepared_ ? require_done : require_ok)(backend_.prepare(problem_.get(), &plan), "prepare");
  was_prepared_ = true;
  plan_ = plan;
  needs_upload_ =
      backend_.upload && !(backend_.reads_in_place && backend_.reads_in_place(plan) != 0);
  wait();
}

void Runner::follow(const Tensors& inputs) {
  context_.timer().end_case();
  if (!backend_.replan) release();
  context_.announce("the check");
  problem_.set_lengths(case_.lengths);
  load(inputs);
  // A plan may keep a copy of them, such as a dequantised one, from `prepare` or from its first
  // call. So neither gets the coming values.
  for (const Role role : kOperands) buffers_->fill(role, std::byte{0});
  if (backend_.replan) {
    context_.announce("replan", 1);
    invoke(backend_.replan, "replan");
  } else {
    prepare();
    context_.announce("a call", 1);
    run_once(0);
  }
  context_.announce("the check");
}

void Runner::invoke(SdpaStatus (*function)(void*), const char* name) {
  if (function) require_done(function(*plan_), name);
}

void Runner::wait() {
  invoke(backend_.synchronize, "synchronize");
  context_.device->synchronize();
}

void Runner::call(std::uint64_t seed) {
  const SdpaCall arguments{sizeof(SdpaCall), context_.device->stream(), seed};
  require_done(backend_.run(*plan_, &arguments), "run");
  if (backend_.own_device) invoke(backend_.synchronize, "synchronize");
}

void Runner::forward(std::uint64_t seed) {
  if (case_.pass != Pass::backward) return;
  const SdpaCall arguments{sizeof(SdpaCall), context_.device->stream(), seed};
  require_done(backend_.forward(*plan_, &arguments), "forward");
}

double Runner::run_once(std::uint64_t seed) {
  invoke(backend_.upload, "upload");
  forward(seed);
  wait();
  Call launch = [&] { call(seed); };
  if (checks_replay_) {
    context_.device->end_case();  // the timed graph has another seed
    launch = context_.device->as_launched(launch);
    buffers_->poison_outputs(case_.pass == Pass::backward);
  }
  const double start_us = now_us();
  launch();
  wait();
  return call_s_ = (now_us() - start_us) / 1e6;
}

// Only dout changes before a backward pass. An upload may undo what the forward pass saved, so that
// is made again, but not under a graph, which has its addresses.
void Runner::write(const Tensors& inputs, std::span<const Patch> patches) {
  buffers_->write_patches(inputs, patches);
  if (!needs_upload_) return;
  invoke(backend_.upload, "upload");
  if (context_.setup.measure.launch == Launch::eager) forward(0);
  wait();
}

void Runner::fetch() {
  wait();
  invoke(backend_.download, "download");
  owned_.clear();
  for (const Role role : buffers_->output_roles()) {
    const DLTensor* own =
        backend_.output ? backend_.output(*plan_, static_cast<int>(role)) : nullptr;
    if (own) owned_[role] = own;
  }
}

Tensors Runner::outputs() {
  Tensors outputs;
  for (const Role role : buffers_->output_roles()) {
    outputs[role] = buffers_->read(role, owns(role) ? owned_.at(role) : nullptr);
  }
  return outputs;
}

void Runner::read(Role role, const RowBlock& block, Tensor& into) {
  buffers_->read(role, owns(role) ? owned_.at(role) : nullptr, block, into);
}

void Runner::check_untouched(const Tensors& inputs) {
  buffers_->check_guards();
  buffers_->check_unchanged(as_given(), inputs);
}

Tensors Runner::run_checked(const Tensors& inputs, std::uint64_t seed) {
  load(inputs);
  context_.announce("a call", 1);
  run_once(seed);
  fetch();
  context_.announce("the check");
  Tensors got = outputs();
  check_untouched(inputs);
  return got;
}

std::optional<std::int64_t> Runner::peak_extra_memory() {
  const std::int64_t own = backend_.peak_memory ? backend_.peak_memory(*plan_) : -1;
  const auto watched = context_.device->peak_extra_memory();  // the watch must end before timing
  if (own >= 0) return own;
  return backend_.own_device ? std::nullopt : watched;
}

}  // namespace sdpa
