// Static probes that fire only while their semaphores are raised.
#define _SDT_HAS_SEMAPHORES 1 // NOLINT: the name that <sys/sdt.h> looks for
#include <sys/sdt.h>
#include <unistd.h>

__attribute__((section(".probes"))) volatile unsigned short shop_order__start_semaphore;
__attribute__((section(".probes"))) volatile unsigned short shop_order__done_semaphore;

int main(void)
{
    char name[] = "apples";
    const char *item = name;
    for (volatile int number = -1; number < 2; number++) {
        if (shop_order__start_semaphore)
            DTRACE_PROBE2(shop, order__start, number, item);
        usleep(1000);
        if (shop_order__done_semaphore)
            DTRACE_PROBE1(shop, order__done, 42);
    }
    return 0;
}
