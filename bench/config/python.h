// Asks the user's Python a question while a plan is made.
#pragma once

#include <string>
#include <string_view>

#include "bench/base/text.h"

namespace sdpa {

// A flag's value as a command: a folder stands for its bin/python. Empty for the one on PATH.
std::string interpreter_of(const std::string& written);

// Runs one of our scripts beside worker.py, with `input` as all of its standard input, and returns
// what it prints. Throws InputError where it cannot start or fails, with its last words.
std::string ask_python(const std::string& interpreter, const std::string& script,
                       const Words& arguments, std::string_view input = "");

}  // namespace sdpa
