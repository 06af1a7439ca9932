#include "analysis/kernel/cells.h"

#include <inttypes.h>

#include "base/clock.h"

struct cell cell_pid(const struct pass *pass, thread_id thread)
{
    const struct thread *named = catalog_thread(pass->context->catalog, thread);
    return cell_number_if(named->pid || (thread && !named->tid && !named->generation), named->pid);
}

struct cell cell_tid(const struct pass *pass, thread_id thread)
{
    const struct thread *named = catalog_thread(pass->context->catalog, thread);
    return cell_number_if(named->tid || (thread && !named->generation), named->tid);
}

struct cell cell_comm(const struct pass *pass, thread_id thread)
{
    return cell_text(pass_string(pass, catalog_thread(pass->context->catalog, thread)->comm));
}

struct cell cell_time(const struct pass *pass, uint64_t time_ns)
{
    return cell_number(excess_u64(time_ns, pass->context->begin_ns));
}

struct short_text time_text(const struct pass *pass, uint64_t time_ns)
{
    uint64_t ns = excess_u64(time_ns, pass->context->begin_ns);
    struct short_text out;
    snprintf(out.text, sizeof out.text, "%" PRIu64 ".%09" PRIu64, ns / SECONDS(1), ns % SECONDS(1));
    return out;
}

struct label thread_label(const struct pass *pass, thread_id thread)
{
    const struct thread *named = catalog_thread(pass->context->catalog, thread);
    const char *comm = pass_string(pass, named->comm);
    struct label label = {""};
    if (named->tid)
        snprintf(label.text, sizeof label.text, "%.64s (%" PRIu32 ")", comm, named->tid);
    else if (thread)
        snprintf(label.text, sizeof label.text, "%s", named->generation ? comm : "[idle]");
    return label;
}

struct label waker_label(const struct pass *pass, thread_id waker, enum waker_context context)
{
    const struct thread *named = catalog_thread(pass->context->catalog, waker);
    // The idle thread wakes nobody, so that is an interrupt that was not recorded.
    if (context == WAKER_THREAD && waker && !named->tid && !named->generation)
        context = WAKER_INTERRUPT;
    if (context == WAKER_THREAD)
        return thread_label(pass, waker);
    struct label label;
    snprintf(label.text, sizeof label.text, "[%s]", waker_context_name(context));
    return label;
}
