// The programs of `record --kernel`. They are one object, since they share their maps.
#include "capture/kernel/devices.bpf.h"
#include "capture/kernel/syscalls.bpf.h"
#include "capture/kernel/threads.bpf.h"

char program_license[] SEC("license") = "Dual MIT/GPL";
