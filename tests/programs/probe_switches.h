// How many probes of this program or library are not NOPs now, going by docs/probes.md.
#pragma once

#include <fcntl.h>
#include <sonde/probe.h>
#include <string.h>

static inline int count_armed_switches(void)
{
    static const unsigned char nop[] = {0x0f, 0x1f, 0x84};
    int count = 0;
    for (const char *entry = __start_sonde_probes; entry < __stop_sonde_probes; entry += 16) {
        int64_t offset;
        memcpy(&offset, entry + 8, sizeof offset);
        count += entry[5] == 2 && memcmp(entry + offset - 2, nop, sizeof nop) != 0;
    }
    return count;
}
