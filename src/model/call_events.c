#include "model/event.h"

DEFINE_SCHEMA(EVENT_CALL, call, {"span_ns", FIELD_UNSIGNED}, {"stack", FIELD_STACK},
              {"size", FIELD_UNSIGNED}, {"flags", FIELD_UNSIGNED});
DEFINE_SCHEMA(EVENT_CALL_STACK, call_stack, {"callers", FIELD_STACK}, {"ending", FIELD_UNSIGNED});
DEFINE_SCHEMA(EVENT_CALL_SITE, call_site, {"function", FIELD_STACK}, {"method", FIELD_STRING},
              {"remark", FIELD_STRING});
DEFINE_SCHEMA(EVENT_MARK, mark, {"stack", FIELD_STACK}, {"arguments", FIELD_STRING});
