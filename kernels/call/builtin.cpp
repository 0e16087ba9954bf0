// `attend` as a built-in function of Python. In a model the caches are cold, and a call through
// ctypes would take a fifth as long as a step of decoding. Nothing here links against Python: it
// lends the few functions of its stable ABI that are needed.
#include <bit>
#include <cstddef>
#include <cstring>

#include "kernels/call/call.h"

namespace sdpa::call {
namespace {

struct Object;

// As python/sdpa_bench/calls/kernel.py packs it.
struct Interpreter {
  unsigned long long (*integer)(Object*);    // PyLong_AsUnsignedLongLongMask
  double (*real)(Object*);                   // PyFloat_AsDouble
  std::ptrdiff_t (*size)(Object*);           // PyTuple_Size
  Object* (*item)(Object*, std::ptrdiff_t);  // PyTuple_GetItem
  Object* (*from_integer)(long);             // PyLong_FromLong
  Object* (*error)();                        // PyErr_Occurred
  void* (*release_lock)();                   // PyEval_SaveThread
  void (*take_lock)(void*);                  // PyEval_RestoreThread
} python;

template <class T = std::int64_t>
T integer(Object* object) {
  return std::bit_cast<T>(python.integer(object));
}

// From a tuple of role, dtype, address, shape and strides. False unless it has four axes.
bool read_operand(Object* tuple, Operand& operand) {
  Object *shape = python.item(tuple, 3), *strides = python.item(tuple, 4);
  if (python.size(shape) != 4 || python.size(strides) != 4) return false;
  operand.role = integer(python.item(tuple, 0));
  operand.dtype = integer(python.item(tuple, 1));
  operand.data = integer<void*>(python.item(tuple, 2));
  for (int axis = 0; axis < 4; ++axis) {
    operand.shape[axis] = integer(python.item(shape, axis));
    operand.strides[axis] = integer(python.item(strides, axis));
  }
  return true;
}

// Takes the fields of Arguments up to softcap, and then a tuple for each operand.
Object* attend_from_python(Object* /*self*/, Object* const* given, std::ptrdiff_t count) {
  constexpr int kSettings = 10;
  Arguments arguments;
  arguments.plugin = integer<Plugin*>(given[0]);
  arguments.pass = integer(given[1]);
  arguments.causal = integer(given[2]);
  arguments.enable_gqa = integer(given[3]);
  arguments.threads = integer(given[4]);
  arguments.stream = integer<void*>(given[5]);
  arguments.seed = integer<std::uint64_t>(given[6]);
  arguments.scale = python.real(given[7]);
  arguments.dropout = python.real(given[8]);
  arguments.softcap = python.real(given[9]);
  arguments.count = count - kSettings;
  bool is_regular = true;
  for (int i = 0; is_regular && i < arguments.count; ++i)
    is_regular = read_operand(given[kSettings + i], arguments.operands[i]);
  if (python.error() != nullptr) return nullptr;
  if (!is_regular) return python.from_integer(kIrregular);

  void* const thread = python.release_lock();
  const SdpaStatus status = attend(arguments);
  python.take_lock(thread);
  return python.from_integer(status);
}

}  // namespace

// Returns the function's PyMethodDef.
extern "C" [[gnu::visibility("default")]] const void* sdpa_call_definition(const char* packed) {
  constexpr int kFastCall = 0x80;
  static const struct {
    const char* name = "attend";
    decltype(&attend_from_python) function = attend_from_python;
    int flags = kFastCall;
    const char* documentation = nullptr;
  } definition;
  std::memcpy(&python, packed, sizeof python);
  return &definition;
}

}  // namespace sdpa::call
