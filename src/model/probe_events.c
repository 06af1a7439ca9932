#include "model/event.h"

DEFINE_SCHEMA(EVENT_PROBE, probe, {"name", FIELD_STRING}, {"role", FIELD_UNSIGNED});
DEFINE_SCHEMA(EVENT_PROBE_DATA, probe_data, {"name", FIELD_STRING}, {"role", FIELD_UNSIGNED},
              {"a", FIELD_UNSIGNED}, {"b", FIELD_UNSIGNED});
DEFINE_SCHEMA(EVENT_PROBE_DETAIL, probe_detail, {"late_ps", FIELD_UNSIGNED},
              {"known", FIELD_UNSIGNED}, {"counter_0", FIELD_UNSIGNED},
              {"counter_1", FIELD_UNSIGNED}, {"counter_2", FIELD_UNSIGNED},
              {"counter_3", FIELD_UNSIGNED}, {"counter_4", FIELD_UNSIGNED},
              {"counter_5", FIELD_UNSIGNED}, {"counter_6", FIELD_UNSIGNED},
              {"counter_7", FIELD_UNSIGNED}, {"counter_8", FIELD_UNSIGNED},
              {"counter_9", FIELD_UNSIGNED}, {"counter_10", FIELD_UNSIGNED},
              {"counter_11", FIELD_UNSIGNED});
DEFINE_SCHEMA(EVENT_CPU_COUNTER, cpu_counter, {"span_ns", FIELD_UNSIGNED}, {"cpu", FIELD_UNSIGNED},
              {"counter", FIELD_STRING}, {"count", FIELD_UNSIGNED});

const char *probe_role_name(uint64_t role)
{
    static const char *const names[] = {"point", "begin", "end", "suspend", "resume", "fork"};
    return role < COUNT_OF(names) ? names[role] : "?";
}
