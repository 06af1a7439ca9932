// The process on the target that talks to the host, on its standard input and output. It starts the
// worker, and sees to it that nothing is left running if the link drops.
#pragma once

#include "remote/worker.h"

// Runs in a child process, whose standard streams are the host's. Returns its exit status.
typedef int worker_main(char **words, struct worker *worker);

// Takes over the process's signals and standard streams. Threads may still run afterwards, so the
// caller must end the process.
MUST_USE struct error *server_run(worker_main *run_worker);
