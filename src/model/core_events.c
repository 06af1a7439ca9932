#include "model/event.h"

DEFINE_SCHEMA(EVENT_LOSS, loss, {"span_ns", FIELD_UNSIGNED}, {"count", FIELD_UNSIGNED},
              {"what", FIELD_STRING});
DEFINE_SCHEMA(EVENT_SAMPLE, sample, {"stack", FIELD_STACK}, {"ending", FIELD_UNSIGNED},
              {"cpu", FIELD_UNSIGNED}, {"event", FIELD_STRING}, {"weight", FIELD_UNSIGNED},
              {"merged", FIELD_UNSIGNED}, {"holds", FIELD_STRING});
DEFINE_SCHEMA(EVENT_CYCLE_COST, cycle_cost, {"stack", FIELD_STACK}, {"event", FIELD_STRING},
              {"weight", FIELD_UNSIGNED});
DEFINE_SCHEMA(EVENT_CPU_TIME, cpu_time, {"span_ns", FIELD_UNSIGNED}, {"cpu_ns", FIELD_UNSIGNED},
              {"cpu", FIELD_UNSIGNED});
DEFINE_SCHEMA(EVENT_THREAD_START, thread_start, {"parent", FIELD_THREAD},
              {"existing", FIELD_UNSIGNED});
DEFINE_SCHEMA(EVENT_MAPPING, mapping, {"start", FIELD_UNSIGNED}, {"size_bytes", FIELD_UNSIGNED},
              {"file_offset", FIELD_UNSIGNED}, {"module", FIELD_MODULE},
              {"existing", FIELD_UNSIGNED});
DEFINE_SCHEMA(EVENT_THREAD_TIME, thread_time, {"span_ns", FIELD_UNSIGNED},
              {"running_ns", FIELD_UNSIGNED}, {"runnable_ns", FIELD_UNSIGNED},
              {"blocked_ns", FIELD_UNSIGNED}, {"throttled_ns", FIELD_UNSIGNED},
              {"woken_ns", FIELD_UNSIGNED});
DEFINE_SCHEMA(EVENT_THREAD_STATE, thread_state, {"span_ns", FIELD_UNSIGNED},
              {"state", FIELD_UNSIGNED}, {"cpu", FIELD_UNSIGNED});
DEFINE_SCHEMA(EVENT_WAIT, wait, {"span_ns", FIELD_UNSIGNED}, {"stack", FIELD_STACK},
              {"ending", FIELD_UNSIGNED}, {"seen_ago_ns", FIELD_UNSIGNED}, {"lock", FIELD_STRING},
              {"holds", FIELD_STRING});
DEFINE_SCHEMA(EVENT_THREAD_STATUS, thread_status, {"stack", FIELD_STACK},
              {"ending", FIELD_UNSIGNED}, {"kind", FIELD_UNSIGNED}, {"waits_on", FIELD_STRING},
              {"closed", FIELD_UNSIGNED}, {"idle", FIELD_UNSIGNED}, {"signals", FIELD_UNSIGNED},
              {"listens", FIELD_UNSIGNED});
DEFINE_SCHEMA(EVENT_WAITS_FOR, waits_for, {"holder", FIELD_THREAD});
DEFINE_SCHEMA(EVENT_TASK_STATUS, task_status, {"noun", FIELD_STRING}, {"id", FIELD_UNSIGNED},
              {"name", FIELD_STRING}, {"stack", FIELD_STACK}, {"ending", FIELD_UNSIGNED},
              {"started_at", FIELD_STACK}, {"kind", FIELD_UNSIGNED}, {"waits_on", FIELD_STRING},
              {"closed", FIELD_UNSIGNED}, {"idle", FIELD_UNSIGNED}, {"holder", FIELD_UNSIGNED},
              {"listens", FIELD_UNSIGNED});
DEFINE_EMPTY_SCHEMA(EVENT_THREAD_END, thread_end);
DEFINE_EMPTY_SCHEMA(EVENT_EXEC, exec);
