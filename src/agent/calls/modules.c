// Starts the agent, and asks the recorder for a plan for each module as it is loaded. The loader
// tells of a library before any of its code can run, so no thread is ever in what is patched.
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/calls/agent.h"

#pragma weak _r_debug

enum {
    MAX_PLANNING_WAITS = 12
};

struct call_mailbox *call_mailbox;
THREAD_LOCAL bool doing_own_work;

static struct loaded_module modules[MAX_PATCHED_MODULES]; // a free one has no end
static size_t modules_used;
static bool is_refused;

// A sanitizer in the program has its own of these, which do not work as early as the agent starts.
static __typeof__(&dl_iterate_phdr) list_modules;
static __typeof__(&clock_gettime) read_clock;

// Only this library sees it.
__attribute__((visibility("hidden"))) __typeof__(clock_gettime) own_clock __asm__("clock_gettime");
int own_clock(clockid_t clock, struct timespec *time)
{
    return read_clock(clock, time);
}

extern const char _Unwind_RaiseException[] __attribute__((weak, visibility("default"))); // NOLINT
static bool throws_with_nongnu;

static void switch_all_off(void)
{
    for (size_t site = 0; site < MAX_CALL_SITES; site++)
        ((volatile uint8_t *)call_mailbox->switched_off)[site] = true;
}

static void share_module(size_t index)
{
    const struct loaded_module *module = &modules[index];
    call_mailbox->modules[index].bias = module->bias;
    call_mailbox->modules[index].plan = module->plan;
    call_mailbox->modules[index].code = (uintptr_t)module->code;
    call_mailbox->modules_used = modules_used;
}

static void share_tables(void)
{
    call_mailbox = link_mailbox() ?: call_mailbox;
    if (!call_mailbox)
        return;
    tracing_share_tables();
    call_mailbox->throws_with_nongnu = throws_with_nongnu;
    if (is_refused)
        switch_all_off();
    for (size_t i = 0; i < modules_used; i++)
        share_module(i);
}

const struct link_settings link_settings = {
    .kind = "calls",
    .variable = "SONDE_CALLS",
    .ring_bytes = MIB(2),
    .mailbox_bytes = (sizeof(struct call_mailbox) / WIRE_ALIGNMENT + 1) * WIRE_ALIGNMENT,
    .waits = true,
    .patience_ns = SECONDS(10),
    .forked = share_tables,
};

static int meet_module(struct dl_phdr_info *info, size_t size, void *asked)
{
    uintptr_t start = UINTPTR_MAX;
    uintptr_t end = 0;
    uintptr_t code = 0;
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
         part++) {
        if (part->p_type != PT_LOAD)
            continue;
        start = min_u64(start, info->dlpi_addr + part->p_vaddr);
        end = max_u64(end, info->dlpi_addr + part->p_vaddr + part->p_memsz);
        if (!code && (part->p_flags & PF_X))
            code = info->dlpi_addr + part->p_vaddr;
    }
    size_t place = modules_used;
    for (size_t i = modules_used; i-- > 0;) {
        if (modules[i].start == start && modules[i].end == end) {
            modules[i].seen = true;
            return 0;
        }
        place = modules[i].end ? place : i;
    }
    if (!code || place == MAX_PATCHED_MODULES)
        return 0;
    modules[place] =
        (struct loaded_module){info->dlpi_addr, start, end, .seen = true, .is_new = true};
    call_mailbox->embedded_code[place].size = 0;
    modules_used += place == modules_used;
    *(bool *)asked |= record_write(TAG_MODULE, place, (const uint64_t[]){info->dlpi_addr, code}, 2);
    return 0;
}

static void forget_unloaded(void)
{
    for (size_t i = 0; i < modules_used; i++) {
        struct loaded_module *module = &modules[i];
        if (!module->seen && module->code) {
            instrumented_forget(module->start, module->end);
            syscall(SYS_munmap, module->code, module->code_bytes);
        }
        if (!module->seen)
            module->end = 0;
        if (!module->seen)
            module->code = NULL;
        module->seen = false;
    }
}

bool modules_have_compiled(uintptr_t address)
{
    for (size_t i = 0; i < modules_used; i++) {
        const struct loaded_module *module = &modules[i];
        if (address >= module->start && address < module->end)
            return !module->is_new && address - module->bias - module->embedded_code.start >=
                                          module->embedded_code.size;
    }
    return false;
}

static void apply_plans(void)
{
    for (size_t i = 0; i < modules_used; i++) {
        if (modules[i].is_new)
            modules[i].embedded_code = call_mailbox->embedded_code[i];
        modules[i].is_new = false;
    }
    uint64_t total = min_u64(call_mailbox->plan_bytes, MAX_PLAN_BYTES);
    for (uint64_t at = 0; at + sizeof(struct plan_head) <= total;) {
        struct plan_head *plan = (struct plan_head *)(call_mailbox->plans + at);
        if (plan->module >= modules_used || !plan->total_bytes)
            return;
        uint64_t failure = (uint64_t)plan_apply(plan, &modules[plan->module]);
        share_module(plan->module);
        record_write(TAG_APPLIED, plan->plan, &failure, 1);
        at += plan->total_bytes;
    }
}

// Planning a library of a hundred megabytes takes longer than the usual patience.
static bool await_answers(void)
{
    for (int waits = 0; waits < MAX_PLANNING_WAITS; waits++) {
        if (ring_await_recorder())
            return true;
        if (!call_mailbox->is_planning || !link_is_on())
            break;
        ring_renew_patience();
    }
    record_write(TAG_UNANSWERED, 0, NULL, 0);
    return false;
}

void modules_update(void)
{
    static bool gave_up; // a late answer could be taken for that to another question
    link_check_fork();
    if (&_r_debug && _r_debug.r_state != RT_CONSISTENT && modules_used)
        return;
    int saved = errno;
    uint64_t all = UINT64_MAX;
    uint64_t before = 0;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, sizeof all);
    doing_own_work = true;
    bool asked = false;
    call_mailbox->plan_bytes = 0;
    list_modules(meet_module, &asked);
    forget_unloaded();
    gave_up = gave_up || (asked && !await_answers());
    if (call_mailbox->is_refused && !is_refused) {
        is_refused = true;
        switch_all_off();
    }
    if (asked && !gave_up && !is_refused)
        apply_plans();
    doing_own_work = false;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof all);
    errno = saved;
}

// The library asks to be the first to start, before the C library has even set `environ`.
__attribute__((constructor)) static void start(int count, char **arguments, char **environment)
{
    environ = environ ?: environment;
    stack_copy_start(arguments);
    list_modules = dlsym(RTLD_NEXT, "dl_iterate_phdr");
    read_clock = dlsym(RTLD_NEXT, "clock_gettime");
    instrumented_find_next_hooks();
    link_open();
    if (!link_is_on())
        return;
    Dl_info thrower;
    throws_with_nongnu = _Unwind_RaiseException && dladdr(_Unwind_RaiseException, &thrower) &&
                         strstr(thrower.dli_fname, "libunwind.so.8");
    share_tables();
    if (!call_mailbox)
        return;
    modules_update();
    for (int i = 0; i < CALIBRATION_CALLS; i++)
        sonde_calibration();
}
