// What the kernel lets this process do, found by trying, and why not more.
#pragma once

#include <sys/types.h>

#include "base/error.h"

// Each is 0 if it works, or else the errno that trying gave.
struct perf_access {
    int user;     // sampling user code of one's own processes
    int kernel;   // and the kernel's work for them
    int machine;  // sampling whole CPUs, which cgroups need too
    int hardware; // hardware counters
};

struct perf_access perf_access_probe(void);

struct refusal {
    char *cause;
    char *remedy; // NULL if nothing would help
};

enum perf_need {
    NEED_USER = 2,
    NEED_KERNEL = 1,
    NEED_MACHINE = 0
}; // as perf_event_paranoid counts

struct refusal perf_refusal(enum perf_need need, int code);
// Why a process cannot be attached to, given that one's own can.
struct refusal attach_refusal(pid_t pid, int code);
void refusal_cleanup(struct refusal *refusal);
// "<what>: <cause>; <remedy>". Takes the refusal.
struct error *refusal_error(const char *what, struct refusal refusal);
