#include "history/launcher_process.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <math.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/file.h"
#include "perf/counter.h"

#define GRACE_NS SECONDS(10)

struct service {
    int channel;
    int endings; // readable when a child has ended
    const char *scratch;
    sigset_t original_mask;
    uint64_t *start_ns; // shared with the child, which sets it just before its exec
    pid_t server;
};

static void redirect(int stream, const char *scratch, const char *name)
{
    SCOPED(memory) char *path = name ? string_format("%s/%s", scratch, name) : NULL;
    // Ext4 writes a file out when it is truncated and then closed, so a new one is cheaper.
    if (path)
        unlink(path);
    SCOPED(fd) int fd = open(path ?: "/dev/null", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || dup2(fd, stream) < 0)
        _exit(125);
}

_Noreturn static void become_command(const struct service *service, struct order *order)
{
    const struct launch_settings *settings = &order->settings;
    bool is_server = order->kind == ORDER_START_SERVER;
    setpgid(0, 0);
    redirect(STDIN_FILENO, service->scratch, NULL);
    redirect(STDOUT_FILENO, service->scratch, settings->keep_output ? OUTPUT_FILE : NULL);
    redirect(STDERR_FILENO, service->scratch, is_server ? SERVER_FILE : ERRORS_FILE);
    char *directory = strchr(order->text, 0) + 1;
    for (char *variable = strchr(directory, 0) + 1; *variable; variable = strchr(variable, 0) + 1)
        putenv(variable);
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(settings->cpu, &cpus);
    const char *failed = "/bin/sh";
    sigprocmask(SIG_SETMASK, &service->original_mask, NULL);
    if (chdir(directory) < 0) {
        failed = directory;
    } else if (settings->pinned && sched_setaffinity(0, sizeof cpus, &cpus) < 0) {
        failed = "pinning";
    } else {
        if (!is_server)
            *service->start_ns = clock_now_ns();
        execl("/bin/sh", "sh", "-c", order->text, NULL);
    }
    dprintf(STDERR_FILENO, "%s: %s\n", failed, strerror(errno));
    _exit(125);
}

static pid_t start(const struct service *service, struct order *order, struct answer *answer)
{
    pid_t pid = fork();
    if (pid == 0)
        become_command(service, order);
    if (pid < 0)
        answer->start_errno = errno;
    else
        setpgid(pid, pid);
    return pid;
}

static void add_usage(struct run_cost *cost, const struct rusage *usage)
{
    cost->cpu_ns += SECONDS((uint64_t)(usage->ru_utime.tv_sec + usage->ru_stime.tv_sec)) +
                    MICROSECONDS((uint64_t)(usage->ru_utime.tv_usec + usage->ru_stime.tv_usec));
    cost->peak_memory_bytes = max_u64(cost->peak_memory_bytes, KIB(usage->ru_maxrss));
}

// False if the time ran out, or if `channel`, which may be -1, has news.
static bool await_ending(const struct service *service, int channel, uint64_t deadline_ns)
{
    struct pollfd fds[] = {{service->endings, POLLIN}, {channel, POLLIN}};
    struct timespec left = timespec_from_ns(excess_u64(deadline_ns, clock_now_ns()));
    struct signalfd_siginfo signal;
    int ready = ppoll(fds, COUNT_OF(fds), &left, NULL);
    return ready < 0 || (fds[0].revents && read(service->endings, &signal, sizeof signal) > 0);
}

static void end_group(const struct service *service, pid_t leader, struct answer *answer)
{
    kill(-leader, SIGTERM);
    uint64_t deadline_ns = clock_now_ns() + GRACE_NS;
    struct rusage usage;
    int status;
    for (pid_t pid, options = WNOHANG; (pid = wait4(-leader, &status, options, &usage)) >= 0;) {
        if (pid == leader)
            answer->wait_status = status;
        if (pid) {
            add_usage(&answer->cost, &usage);
        } else if (!await_ending(service, -1, deadline_ns)) {
            kill(-leader, SIGKILL);
            options = 0;
        }
    }
}

static bool has_ended(pid_t pid)
{
    siginfo_t info = {0};
    return pid > 0 && waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           info.si_pid;
}

// Scaled up where the counter had to share the hardware.
static double read_count(int fd)
{
    struct {
        uint64_t count, enabled_ns, running_ns;
    } value;
    if (fd < 0 || read(fd, &value, sizeof value) != sizeof value || !value.running_ns)
        return NAN;
    return (double)value.count * (double)value.enabled_ns / (double)value.running_ns;
}

static void run(const struct service *service, struct order *order, struct answer *answer)
{
    struct launch_settings *settings = &order->settings;
    // The child inherits these, and its exec turns them on.
    int counters[MAX_LAUNCH_COUNTERS];
    size_t counter_count = settings->counter_count;
    for (size_t i = 0; i < counter_count; i++) {
        struct perf_event_attr *attributes = &settings->counters[i];
        attributes->inherit = attributes->enable_on_exec = 1;
        attributes->read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
        counters[i] = perf_open(attributes, 0, -1, 0);
    }
    uint64_t deadline_ns = clock_now_ns() + (settings->timeout_ns ?: SECONDS(INT32_MAX));
    pid_t pid = start(service, order, answer);
    struct rusage usage = {0};
    while (pid > 0 && wait4(pid, &answer->wait_status, WNOHANG, &usage) == 0) {
        if (!await_ending(service, service->channel, deadline_ns)) {
            answer->timed_out = true;
            end_group(service, pid, answer);
        }
    }
    answer->cost.wall_ns = clock_now_ns() - *service->start_ns;
    add_usage(&answer->cost, &usage);
    for (size_t i = 0; i < counter_count; i++) {
        answer->cost.counts[i] = read_count(counters[i]);
        fd_cleanup(&counters[i]);
    }
    // Orphans come to us.
    pid_t orphan = -1;
    while (pid > 0 && (orphan = waitpid(-pid, NULL, WNOHANG)) > 0)
        continue;
    answer->cost.left_processes = orphan == 0;
    while (!service->server && waitpid(-1, NULL, WNOHANG) > 0)
        continue;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    remove(path);
    return 0;
}

static void carry_out(struct service *service, struct order *order, struct answer *answer)
{
    if (order->kind == ORDER_RUN)
        run(service, order, answer);
    if (order->kind == ORDER_START_SERVER)
        service->server = start(service, order, answer);
    answer->server_ended = has_ended(service->server);
    if (order->kind == ORDER_STOP_SERVER && service->server > 0)
        end_group(service, service->server, answer);
    if (order->kind == ORDER_STOP_SERVER || service->server < 0)
        service->server = 0;
}

_Noreturn void launcher_serve(int channel, const char *scratch)
{
    struct service service = {.channel = channel, .scratch = scratch};
    // Signals are for sonde, which says what to do about them.
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, &service.original_mask);
    setpgid(0, 0);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    // A git hook sets these, and they would point git in another worktree at the user's own.
    unsetenv("GIT_DIR");
    unsetenv("GIT_WORK_TREE");
    unsetenv("GIT_INDEX_FILE");
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    service.endings = signalfd(-1, &signals, SFD_CLOEXEC);
    service.start_ns =
        mmap(NULL, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct order *order = NEW(struct order);
    while (service.endings >= 0 && service.start_ns != MAP_FAILED &&
           recv(channel, order, sizeof *order, 0) > 0) {
        struct answer answer = {0};
        carry_out(&service, order, &answer);
        if (order->kind != ORDER_CANCEL)
            send(channel, &answer, sizeof answer, MSG_NOSIGNAL);
    }
    order->kind = ORDER_STOP_SERVER;
    carry_out(&service, order, &(struct answer){0});
    nftw(scratch, remove_entry, 32, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    _exit(0);
}
