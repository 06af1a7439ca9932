// Stops a child in the middle of epoll_wait as the sampler does, which a recording does only by
// chance, and prints what the child's call gave. With an argument, a real signal comes too.
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/proc.h"
#include "capture/poll/stopper.h"

static void on_signal(int number)
{
}

int main(int count, char **words)
{
    signal(SIGUSR1, on_signal);
    int epoll = epoll_create1(0);
    pid_t child = fork();
    if (!child)
        return printf("%d\n", epoll_wait(epoll, &(struct epoll_event){0}, 1, 1000)) < 0;
    for (struct proc_stat stat; proc_read_stat(child, child, &stat) && stat.state != 'S';)
        usleep(1000);
    ptrace(PTRACE_SEIZE, child, NULL, NULL);
    ptrace(PTRACE_INTERRUPT, child, NULL, NULL);
    waitpid(child, NULL, 0);
    if (count > 1)
        kill(child, SIGUSR1);
    struct stopped_thread thread = {(uint32_t)child, (uint32_t)child};
    bool is_read = stopped_thread_read(&thread);
    ptrace(PTRACE_DETACH, child, NULL, NULL);
    return waitpid(child, NULL, 0) < 0 || !is_read;
}
