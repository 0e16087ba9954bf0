// The mock's variables. A value that would do nothing is an error that names its variable.
#pragma once

#pragma GCC visibility push(default)
namespace mock {

int number_setting(const char* variable, int least, int otherwise);
void require_known_faults();

}  // namespace mock
#pragma GCC visibility pop
