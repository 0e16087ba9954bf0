// A case's tensors on the device, each between two guard bands.
#pragma once

#include <map>

#include "bench/device/device.h"
#include "bench/problem/layout.h"
#include "bench/verify/rows.h"
#include "bench/verify/variation.h"

namespace sdpa {

// What finds a fault throws Wrong.
class Buffers {
 public:
  Buffers(Device& device, const Case& c);

  std::byte* data(Role role) const;
  const std::vector<Role>& output_roles() const { return output_roles_; }

  void write_inputs(const Case& c, const Tensors& inputs);
  // The inputs' bytes at these places.
  void write_patches(const Tensors& inputs, std::span<const Patch> patches);

  void fill(Role role, std::byte value);
  void poison_outputs(bool gradients_only = false);

  // In the host's layout. `owned` is the backend's own tensor, or null.
  Tensor read(Role role, const DLTensor* owned);
  void read(Role role, const DLTensor* owned, const RowBlock& block, Tensor& into);

  void check_guards();
  void check_unchanged(const Case& c, const Tensors& inputs);

 private:
  // Calls visit(offset on the host, address on the device, bytes).
  template <class Visit>
  void for_each_piece(Role role, Visit visit) const;

  Device& device_;
  Shapes shapes_;
  std::map<Role, Placement> placements_;
  std::vector<Role> output_roles_;
  std::vector<std::byte> staging_;  // for what is read from a GPU
  std::map<Role, OwnedMemory> memory_;
};

}  // namespace sdpa
