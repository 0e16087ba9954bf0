// Numbers as people read them.
#pragma once

#include <string>

namespace sdpa {

std::string figure(double value);  // three significant digits, and no exponent where readable
std::string time_text(double us);
std::string bytes_text(double bytes);
std::string times_text(double ratio);  // "1.25×"
std::string percent_text(double share);
std::string change_text(double ratio);  // "+25.0%"

}  // namespace sdpa
