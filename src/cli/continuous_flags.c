#include "cli/fleet.h"
#include "fleet/continuous.h"

#define SETTING(member) offsetof(struct continuous_settings, member)

const struct flag continuous_flags[] = {
    {"continuous", 0, FLAG_SWITCH, SETTING(is_on), NULL,
     "sample at 19 Hz and push to a store as it goes; by default, the whole machine"},
    FLEET_STORE_FLAG(SETTING(url)),
    {"label", 0, FLAG_TEXTS, SETTING(labels), "KEY=VALUE", "label what is pushed; may repeat"},
    {"push-interval", 0, FLAG_DURATION, SETTING(interval_ns), "DURATION",
     "how often to push (default 60s)", .positive = true},
    {"spool", 0, FLAG_PATH, SETTING(spool), "DIR", "where profiles wait while the store is away"},
    {"spool-size", 0, FLAG_SIZE, SETTING(spool_bytes), "SIZE",
     "past this, the oldest are dropped (default 256M)", .positive = true},
    {0},
};
