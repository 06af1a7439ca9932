// A library that counted.c loads. STEP names its inner function.
static volatile long sink;

__attribute__((weak, noinline)) long STEP(long value)
{
    sink = value;
    return value + 1;
}

__attribute__((constructor)) static void start(void)
{
    STEP(0);
}

long plugin_entry(long rounds)
{
    long total = 0;
    for (long i = 0; i < rounds; i++)
        total += STEP(i);
    return total;
}
