// Programs whose system calls, I/O and scheduling are known. The first argument names one.
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition)        \
    do {                        \
        if (!(condition)) {     \
            perror(#condition); \
            exit(1);            \
        }                       \
    } while (0)

enum {
    KEPT_FD = 20,
    CLOSED_FD = 21
};

static char block[1 << 16] __attribute__((aligned(4096)));
static char *self;

static void put(int fd, size_t size)
{
    CHECK(write(fd, block, size) == (ssize_t)size);
}

static void get(int fd, size_t size)
{
    CHECK(read(fd, block, size) == (ssize_t)size);
}

static void *exec_child(void *unused)
{
    execl(self, self, "child", NULL);
    abort();
}

// After an exec by a second thread. A descriptor that is passed in takes the closed one's number.
static void child(void)
{
    put(KEPT_FD, 300);
    CHECK(write(CLOSED_FD, block, 1) < 0);
    CHECK(fcntl(open("third", O_WRONLY | O_CREAT, 0600), F_DUPFD, CLOSED_FD) == CLOSED_FD);
    put(CLOSED_FD, 9);
}

static void converse(int family, struct sockaddr *address, socklen_t size, int file)
{
    int listener = socket(family, SOCK_STREAM, 0);
    int client = socket(family, SOCK_STREAM, 0);
    int copy = dup(client);
    CHECK(!bind(listener, address, size) && !listen(listener, 1));
    CHECK(!getsockname(listener, address, &size) && !connect(client, address, size));
    int server = accept(listener, NULL, NULL);
    CHECK(sendfile(copy, file, &(off_t){0}, 700) == 700);
    CHECK(recv(server, block, 700, MSG_PEEK | MSG_WAITALL) == 700);
    get(server, 700);
    put(server, 60);
    get(client, 60);
}

// "first" has 1 + 20 + 300 + 4000 bytes written and 2 * 700 read; "second" has 50 written.
static void files(void)
{
    int first = open("first", O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    int second = open("second", O_WRONLY | O_CREAT, 0600);
    put(first, 1);
    put(dup2(first, KEPT_FD), 20);
    put(dup3(second, CLOSED_FD, O_CLOEXEC), 50);
    pid_t pid = fork();
    pthread_t thread;
    if (!pid && !pthread_create(&thread, NULL, exec_child, NULL))
        pause();
    int status;
    CHECK(waitpid(pid, &status, 0) == pid && !status);
    put(first, 4000);
    struct sockaddr_in inet = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    converse(AF_INET, (struct sockaddr *)&inet, sizeof inet, first);
    printf("%d\n", ntohs(inet.sin_port));
    struct sockaddr_un local = {AF_UNIX, "door"};
    converse(AF_UNIX, (struct sockaddr *)&local, sizeof local, first);
    int ends[2];
    CHECK(!pipe(ends));
    put(ends[1], 77);
    get(ends[0], 77);
    CHECK(open("missing", O_RDONLY) < 0);
}

// Datagrams of 0 to 9 bytes go to "box", and are looked at before they are taken. Then 1,024 of one
// byte go at once to a stream.
static void batches(void)
{
    static struct iovec parts[1024];
    static struct mmsghdr messages[1024];
    for (size_t i = 0; i < 1024; i++) {
        parts[i] = (struct iovec){block, i};
        messages[i].msg_hdr = (struct msghdr){.msg_iov = &parts[i], .msg_iovlen = 1};
    }
    struct sockaddr_un box = {AF_UNIX, "box"};
    int in = socket(AF_UNIX, SOCK_DGRAM, 0);
    int out = socket(AF_UNIX, SOCK_DGRAM, 0);
    CHECK(!bind(in, (struct sockaddr *)&box, sizeof box));
    CHECK(!connect(out, (struct sockaddr *)&box, sizeof box));
    CHECK(sendmmsg(out, messages, 1, 0) == 1 && sendmmsg(out, messages + 1, 9, 0) == 9);
    CHECK(recvmmsg(in, messages + 20, 2, 0, NULL) == 2);
    CHECK(recvmmsg(in, messages + 20, 3, MSG_PEEK, NULL) == 3);
    CHECK(recvmmsg(in, messages + 20, 100, MSG_DONTWAIT, NULL) == 8);
    CHECK(recvmmsg(in, messages + 20, 100, MSG_DONTWAIT, NULL) < 0);

    struct sockaddr_in inet = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof inet;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    int stream = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!bind(listener, (struct sockaddr *)&inet, size) && !listen(listener, 1));
    CHECK(!getsockname(listener, (struct sockaddr *)&inet, &size));
    CHECK(!connect(stream, (struct sockaddr *)&inet, size));
    for (size_t i = 0; i < 1024; i++)
        parts[i].iov_len = 1;
    CHECK(sendmmsg(stream, messages, 1024, MSG_MORE) == 1024);
}

static double seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

// Prints its tid and the scheduler's own account of it.
static void *spin(void *unused)
{
    while (seconds(CLOCK_THREAD_CPUTIME_ID) < 0.4)
        continue;
    char text[128] = "";
    CHECK(read(open("/proc/thread-self/schedstat", O_RDONLY), text, sizeof text - 1) > 0);
    dprintf(STDOUT_FILENO, "%d %s", gettid(), text);
    return NULL;
}

static void spinners(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(!sched_setaffinity(0, sizeof one, &one));
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, spin, NULL);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
}

static void *produce(void *fd)
{
    pthread_setname_np(pthread_self(), "producer");
    for (int i = 0; i < 10; i++) {
        usleep(30000);
        put(*(int *)fd, 1);
    }
    return NULL;
}

static void wakers(void)
{
    int ends[2];
    pthread_t thread;
    CHECK(!pipe(ends) && !pthread_create(&thread, NULL, produce, &ends[1]));
    for (int i = 0; i < 10; i++)
        get(ends[0], 1);
    pthread_join(thread, NULL);
}

// Touches 2,000 pages, and writes 16 blocks straight to the file.
static void devices(const char *path)
{
    size_t page = (size_t)getpagesize();
    char *memory =
        mmap(NULL, 2000 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    memset(memory, 1, 2000 * page);
    int fd = open(path, O_WRONLY | O_CREAT | O_DIRECT, 0600);
    for (int i = 0; i < 16; i++)
        put(fd, sizeof block);
    CHECK(!fsync(fd));
}

// For each line of input, writes that many single bytes to standard error, and answers.
static void obey(void)
{
    char line[32];
    while (fgets(line, sizeof line, stdin)) {
        for (long left = strtol(line, NULL, 10); left > 0; left--)
            put(STDERR_FILENO, 1);
        dprintf(STDOUT_FILENO, "done\n");
    }
}

int main(int count, char **words)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } programs[] = {{"files", files},       {"child", child},   {"batches", batches},
                    {"spinners", spinners}, {"wakers", wakers}, {"obey", obey}};
    self = words[0];
    CHECK(count > 1);
    if (!strcmp(words[1], "devices") && count > 2)
        devices(words[2]);
    for (size_t i = 0; i < sizeof programs / sizeof *programs; i++) {
        if (!strcmp(words[1], programs[i].name))
            programs[i].run();
    }
    return 0;
}
