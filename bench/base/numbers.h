// Numbers as people read them. The pages get their texts from here too.
#pragma once

#include <string>

namespace sdpa {

// Three significant digits, and no exponent where that is readable.
std::string number_text(double value);
std::string time_text(double us);
std::string bytes_text(double bytes);
std::string ratio_text(double ratio);  // "1.25×"
std::string percent_text(double share);
std::string change_text(double ratio);  // "+25.0%"
std::string error_text(double error);   // "2.2e-3"

}  // namespace sdpa
