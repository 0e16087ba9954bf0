// The parent of a worker. It outlives the worker and the coordinator, however they end, and then
// kills all that the worker has started.
#pragma once

#include <sys/types.h>

namespace sdpa {

// For a child of `coordinator`, before it forks the worker. It blocks every signal.
void become_keeper(pid_t coordinator);

// Writes to the socket `events`, each as an int, the worker's pid and then its wait status whenever
// it stops or ends. SIGTERM ends both.
[[noreturn]] void keep(pid_t worker, int events);

}  // namespace sdpa
