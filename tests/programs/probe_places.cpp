// Probes in awkward places. It is compiled twice into the program, once with -DSECOND, so that the
// linker drops copies of the inline functions; and with -DPLUGIN as a library, which the first
// argument names. Threads check their results until the input ends.
#include <dlfcn.h>
#include <pthread.h>
#include <sonde/probe.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct with_destructor {
    ~with_destructor()
    {
        __asm__ volatile("");
    }
};

inline long in_inline(long value)
{
    SONDE_PROBE(in_inline);
    return value + 1;
}

template <typename Number> __attribute__((noinline)) Number in_template(Number value)
{
    with_destructor guard;
    SONDE_SCOPE(in_template);
    SONDE_PROBE_DATA(template_data, value, sizeof(Number));
    if (value == 13)
        throw 13;
    return value * 2;
}

#if defined(PLUGIN)

extern "C" long plugin_work(long value)
{
    SONDE_PROBE(in_plugin);
    return value * 3;
}

#elif defined(SECOND)

long second_work(long value)
{
    return in_inline(value) + in_template(value + 100);
}

#else

long second_work(long value);

// Without the probe, this would be a leaf that keeps its array below the stack pointer.
__attribute__((noinline)) static long in_leaf(long value)
{
    volatile long cells[14];
    for (int i = 0; i < 14; i++)
        cells[i] = value + i;
    SONDE_PROBE(in_leaf);
    long sum = 0;
    for (int i = 0; i < 14; i++)
        sum += cells[i];
    return sum;
}

typedef double lanes __attribute__((vector_size(32)));

__attribute__((noinline)) static double with_vectors(double value)
{
    lanes a = {value, 1, 2, 3};
    lanes b = a * 2;
    lanes c = a * 3;
    for (int i = 0; i < 4; i++) {
        a += b;
        SONDE_PROBE(with_vectors);
        b += c;
    }
    return a[0] + a[1] + a[2] + a[3];
}

static volatile bool done;

static void check(bool right)
{
    if (!right)
        abort();
}

static void *work(void *)
{
    for (long i = 0; !done; i = (i + 1) % 1000) {
        check(in_leaf(i) == 14 * i + 91);
        check(with_vectors(double(i)) == 27 * double(i + 6));
        check(in_inline(i) == i + 1 && second_work(i) == 3 * i + 201);
        try {
            check(in_template(int(i)) == 2 * i && i != 13);
        } catch (int) {
            check(i == 13);
            usleep(1000);
        }
    }
    return nullptr;
}

static void *load_again_and_again(void *argument)
{
    const char *path = static_cast<char *>(argument);
    while (!done) {
        void *plugin = dlopen(path, RTLD_NOW);
        check(plugin);
        auto plugin_work = reinterpret_cast<long (*)(long)>(dlsym(plugin, "plugin_work"));
        for (int i = 0; i < 20; i++, usleep(100))
            check(plugin_work(i) == 3 * i);
        dlclose(plugin);
        check(!dlopen(path, RTLD_NOW | RTLD_NOLOAD));
    }
    return nullptr;
}

int main(int count, char **words)
{
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], nullptr, i ? work : load_again_and_again, words[count - 1]);
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    done = true;
    for (pthread_t thread : threads)
        pthread_join(thread, nullptr);
    // An unloaded library must have left no handler behind.
    if (fork() == 0)
        puts("right");
    return 0;
}

#endif
