// Runs both passes of the portable path, with no library, so that it can be cross-compiled.
//
//   attend DTYPE HEADS KV_HEADS SEQ_Q SEQ_KV DIM CAUSAL LEFT RIGHT CHUNK PREFIX ALIBI TOPK BLOCK
//   [CODES]
//
// Reads Q, K, V, dO, an additive mask, and any slopes and indices from stdin. Writes O, and but for
// top-k, dQ, dK and dV. All are floats. With CODES, the name of a quantised type, it then reads the
// bytes of K and V and the scales of their tokens, and writes only O.
#include <cstdio>
#include <cstdlib>
#include <list>
#include <string>
#include <vector>

#include "kernels/cpu/common/rows.h"
#include "kernels/cpu/flash/paths.h"
#include "tests/unit/cpu_flash/run_pass.h"

namespace {

using namespace sdpa::kernels;
using namespace sdpa::kernels::cpu;

float* allocate(std::size_t floats) {
  static std::list<std::vector<float>> all;
  return all.emplace_back(floats + 1).data();
}

Tensor make_tensor(DType dtype, int heads, int rows, int columns) {
  return {allocate(std::size_t{1} * heads * rows * columns),
          dtype,
          {1, heads, rows, columns},
          {0, heads > 1 ? rows * columns : 0, columns, 1}};
}

std::vector<float> room_for(const Tensor& tensor) {
  return std::vector<float>(tensor.shape[1] * tensor.shape[2] * tensor.shape[3]);
}

void read_bytes(const Tensor& tensor) {
  const std::size_t count = room_for(tensor).size();
  if (std::fread(tensor.data, size_of(tensor.dtype), count, stdin) != count) std::exit(1);
}

void read_quantised_cache(const std::string& type, Problem& p) {
  const DType dtype = std::ranges::find(kDTypeTable, type, &DTypeRow::name)->dtype;
  p.kv_scale = SDPA_KV_SCALE_TOKEN;
  for (Tensor* codes : {&p.k, &p.v}) {
    *codes = make_tensor(dtype, p.kv_heads, p.seq_kv, p.head_dim / values_per_element(dtype));
    read_bytes(*codes);
  }
  for (Tensor* scales : {&p.k_scale, &p.v_scale}) {
    *scales = make_tensor(DType::fp32, p.kv_heads, p.seq_kv, 1);
    read_bytes(*scales);
  }
}

}  // namespace

int main(int count, char** arguments) {
  const std::vector<std::string> words(arguments + 1, arguments + count);
  const auto number = [&](int index) { return std::stoi(words.at(index)); };
  DType dtype = DType::fp32;
  if (words.at(0) != "float32") dtype = words[0] == "float16" ? DType::fp16 : DType::bf16;
  Problem p{1, number(1), number(2), number(3), number(4), number(5), number(5), SDPA_PASS_TRAIN};
  p.causal = number(6);
  p.window_left = number(7);
  p.window_right = number(8);
  p.chunk = number(9);
  p.prefix = number(10);
  p.topk = number(12);
  p.topk_block = number(13);
  p.scale = 0.25F;
  for (Tensor* tensor : {&p.q, &p.out, &p.grad_out, &p.grad_q}) {
    *tensor = make_tensor(dtype, p.heads, p.seq_q, p.head_dim);
  }
  for (Tensor* tensor : {&p.k, &p.v, &p.grad_k, &p.grad_v}) {
    *tensor = make_tensor(dtype, p.kv_heads, p.seq_kv, p.head_dim);
  }
  p.mask = make_tensor(dtype, 1, p.seq_q, p.seq_kv);

  for (const Tensor* input : {&p.q, &p.k, &p.v, &p.grad_out, &p.mask}) {
    std::vector<float> values = room_for(*input);
    if (std::fread(values.data(), sizeof(float), values.size(), stdin) != values.size()) return 1;
    store_row(*input, 0, std::ssize(values), values.data());
  }
  std::vector<float> slopes(number(11) != 0 ? p.heads : 0), chosen(p.seq_q * p.topk);
  for (std::vector<float>* values : {&slopes, &chosen}) {
    if (std::fread(values->data(), sizeof(float), values->size(), stdin) != values->size())
      return 1;
  }
  std::vector<std::int32_t> indices(chosen.begin(), chosen.end());
  if (!slopes.empty()) p.alibi_slopes = {slopes.data(), DType::fp32, {p.heads, 1, 1, 1}, {1}};
  if (p.topk > 0)
    p.indices = {indices.data(), DType::int32, {1, p.seq_q, p.topk, 1}, {0, p.topk, 1}};

  if (words.size() > 14) read_quantised_cache(words[14], p);
  const bool has_gradients = p.topk == 0 && !p.is_quantised();

  std::vector<RowStatistics> statistics(p.heads * p.seq_q);
  const Job job{.problem = p, .statistics = statistics.data()};
  const Machine machine = this_machine(4);
  run_pass(job, portable::kForward, schedule_forward(p, portable::kForward, machine));
  if (has_gradients)
    run_pass(job, portable::kBackward, schedule_backward(p, portable::kBackward, machine));
  for (const Tensor* output : {&p.out, &p.grad_q, &p.grad_k, &p.grad_v}) {
    std::vector<float> values = room_for(*output);
    load_row(*output, 0, std::ssize(values), values.data());
    std::fwrite(values.data(), sizeof(float), values.size(), stdout);
    if (!has_gradients) break;
  }
}
