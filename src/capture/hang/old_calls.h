// The system calls that newer architectures lack get numbers that no call has.
#pragma once

#include <sys/syscall.h>

#ifndef SYS_poll
#define SYS_poll (-2)
#define SYS_select (-3)
#define SYS_epoll_wait (-4)
#define SYS_open (-5)
#define SYS_pause (-6)
#define SYS_vfork SYS_clone // which waits only as vfork
#endif
