#include "capture/python/visits.h"

#include <sys/resource.h>
#include <unistd.h>

enum {
    SAMPLES_PER_VISITED = 5,
    // A program's first samples are all visited, since nothing is known of it yet.
    MAX_DEBT = 400 * (SAMPLES_PER_VISITED - 1),
    SHORTEST_VISIT = 8 * (SAMPLES_PER_VISITED - 1), // moving takes time too
};

static bool would_let_us_in(uint32_t tid)
{
    int policy = sched_getscheduler((pid_t)tid) & ~SCHED_RESET_ON_FORK;
    return (policy == SCHED_OTHER || policy == SCHED_BATCH || policy == SCHED_IDLE) &&
           getpriority(PRIO_PROCESS, tid) >= getpriority(PRIO_PROCESS, (id_t)gettid());
}

static void begin(struct visits *visits, uint32_t tid, uint32_t cpu)
{
    cpu_set_t there;
    CPU_ZERO(&there);
    CPU_SET(cpu, &there);
    visits->tid = tid;
    visits->cpu = cpu;
    visits->is_visiting =
        would_let_us_in(tid) && !sched_getaffinity(0, sizeof visits->home, &visits->home) &&
        CPU_ISSET(cpu, &visits->home) && !sched_setaffinity(0, sizeof there, &there);
    visits->debt += visits->is_visiting ? SAMPLES_PER_VISITED : SHORTEST_VISIT;
}

void visits_end(struct visits *visits)
{
    if (visits->is_visiting)
        sched_setaffinity(0, sizeof visits->home, &visits->home);
    visits->is_visiting = false;
}

void visits_consider(struct visits *visits, uint32_t tid, uint32_t cpu, bool was_moving)
{
    if (visits->is_visiting) {
        visits->debt += SAMPLES_PER_VISITED - 1;
        if (visits->debt >= MAX_DEBT || (tid == visits->tid && cpu != visits->cpu))
            visits_end(visits);
        return;
    }
    visits->debt -= visits->debt > 0;
    if (was_moving && visits->debt + SHORTEST_VISIT <= MAX_DEBT)
        begin(visits, tid, cpu);
}
