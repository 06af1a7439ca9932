// Many short lives. "children": 500 processes of 10 ms, every fifth through an exec. "brief": 3,000
// threads far shorter than a sample. "crowd": 30,000 of them. "churn": threads come and go for a
// while, beside a steady one.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "work.h"

SEPARATE void forked_work(void)
{
    BURN(10);
}

SEPARATE void execed_work(void)
{
    BURN(10);
    AFTER_CALL();
}

static void children(char *self)
{
    for (int i = 0; i < 500; i++) {
        if (fork() == 0) {
            if (i % 5 == 0)
                execl(self, self, "execed", NULL);
            forked_work();
            _exit(0);
        }
        if (i)
            wait(NULL);
    }
    wait(NULL);
}

SEPARATE void *brief_work(void *rounds)
{
    SPIN((long)rounds);
    return NULL;
}

static void start_threads(int count, long rounds)
{
    for (int i = 0; i < count; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, brief_work, (void *)rounds);
        pthread_join(thread, NULL);
    }
}

SEPARATE void *steady_work(void *unused)
{
    pthread_setname_np(pthread_self(), "steady");
    BURN(20000);
    return NULL;
}

int main(int count, char **words)
{
    const char *mode = count > 1 ? words[1] : "";
    pthread_t steady;
    if (strcmp(mode, "children") == 0)
        children(words[0]);
    else if (strcmp(mode, "execed") == 0)
        execed_work();
    else if (strcmp(mode, "brief") == 0)
        start_threads(3000, 300000);
    else if (strcmp(mode, "crowd") == 0)
        start_threads(30000, 1000);
    else if (strcmp(mode, "churn") == 0 && pthread_create(&steady, NULL, steady_work, NULL) == 0)
        start_threads(2000, 20000000);
    return 0;
}
