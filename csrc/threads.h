// Threads for a build without OpenMP, as on macOS, where a second OpenMP runtime beside torch's would abort the
// process.
#pragma once

namespace openvmr::threads {

using Task = void (*)(void* context, int rank, int size);

// Calls `task` on up to `size` threads, this one among them, and returns once all are done. There is one team: a caller
// that finds it busy works alone.
void run_team(int size, Task task, void* context);

// Inside a task of more than one thread: returns once every one of them has called it.
void wait_for_team();

}  // namespace openvmr::threads
