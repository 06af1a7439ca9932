#include "runtimes/python/tenants.h"

enum {
    MAX_TENANTS = 1 << 17
};

void python_tenants_cleanup(struct map *tenants)
{
    MAP_EACH(entry, tenants)
        free(entry->value.pointer);
    map_cleanup(tenants);
}

struct python_tenant *python_tenants_note(struct map *tenants, const struct python_item *frame,
                                          uint64_t time_ns)
{
    if (tenants->count >= MAX_TENANTS)
        python_tenants_cleanup(tenants);
    union map_value *slot = map_put(tenants, frame->code);
    struct python_tenant *tenant = slot->pointer;
    if (!tenant)
        tenant = slot->pointer = NEW(struct python_tenant);
    else if (tenant->identity != frame->identity)
        *tenant = (struct python_tenant){.since_ns = time_ns};
    tenant->identity = frame->identity;
    tenant->seen_ns = time_ns;
    return tenant;
}
