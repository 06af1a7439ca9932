#include "capture/cpu/thread_clock.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "base/file.h"
#include "model/cpu_wire.h"
#include "perf/counter.h"
#include "runtimes/target_memory.h"

// The recorder may be busy for this long without a thread running out of signals.
#define GRANT_NS MILLISECONDS(500)
enum {
    MIN_GRANT = 8
};

// A real-time kernel sends it from a thread, some time later.
bool thread_clocks_are_harmless(void)
{
    struct utsname system;
    return uname(&system) == 0 && !strstr(system.version, "PREEMPT_RT");
}

// The token is read once the event exists: an exec before that has taken the token away, and a
// later one takes the event.
struct signal_clock thread_clock_open(struct thread_clock_request request)
{
    pid_t tid = (pid_t)request.tid;
    struct perf_event_attr attributes =
        perf_attributes(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK);
    attributes.sample_period = request.period_ns;
    attributes.remove_on_exec = 1;
    SCOPED(fd) int fd = perf_open(&attributes, tid, -1, 0);
    struct target_memory memory = target_memory_of(tid, tid);
    struct signal_clock clock = {-1, request.period_ns};
    if (fd < 0 || !request.token || target_word(&memory, request.token_address) != request.token ||
        fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, tid}) < 0 ||
        fcntl(fd, F_SETSIG, SAMPLING_SIGNAL) < 0 || fcntl(fd, F_SETFL, O_ASYNC) < 0)
        return clock;
    clock.fd = fd_move(&fd);
    thread_clock_grant(&clock, 0);
    return clock;
}

void thread_clock_grant(struct signal_clock *clock, uint64_t signal_count)
{
    if (clock->fd < 0)
        return;
    uint64_t most = max_u64(GRANT_NS / clock->period_ns, MIN_GRANT);
    uint64_t more = excess_u64(most, excess_u64(clock->granted, signal_count));
    if (more > most / 4 && ioctl(clock->fd, PERF_EVENT_IOC_REFRESH, more) == 0)
        clock->granted += more;
}
