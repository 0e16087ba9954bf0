// The shell commands that repeat a result. Every word is already quoted.
#pragma once

#include <string>

#include "bench/base/text.h"
#include "bench/results/conditions.h"
#include "bench/results/run.h"

namespace sdpa {

// A command is a program, then these two.
Words case_arguments(const Case& c);
Words backend_arguments(const Run& run, const BackendInfo& backend);

// `timed` chooses between a run and `support`.
Words repro_program(bool timed);
Words repro_command(const Run& run, const BackendInfo& backend, const Case& c, bool timed);
// With the paired gate that holds `backend` to `partner`.
Words paired_repro_command(const Run& run, const BackendInfo& partner, const BackendInfo& backend,
                           const Case& c);

// In lines of at most `width` columns, continued with backslashes. A longer word is not broken.
std::string wrap_command(const Words& command, std::size_t indent, std::size_t width);

}  // namespace sdpa
