// Named pieces of text: options, notes, versions.
#pragma once

#include <map>
#include <string>

namespace sdpa {

using Facts = std::map<std::string, std::string>;

}  // namespace sdpa
