#include "cli/explain_flags.h"

#include "analysis/explain/explain_options.h"

#define AT(member) offsetof(struct explain_options, member)

const struct flag explain_flags[] = {
    {"tail", 0, FLAG_PERCENT, AT(tail_ratio), "PERCENTILE",
     "explain what those beyond this percentile do that the median ones do not", .positive = true},
    {"call", 0, FLAG_TEXT, AT(call), "PATTERN",
     "explain the slowest traced call of such a function, not a transaction"},
    {"slowest", 0, FLAG_COUNT, AT(slowest), "N",
     "put this many in the tables `verdicts` and `each`", .positive = true},
    {0},
};
