#include "state/metrics.h"

#include <ctype.h>
#include <math.h>

#define TOPDOWN_SUMMARY \
    "level-1 top-down: frontend-bound, bad-speculation, backend-bound and retiring"

// Top-down shares out the slots in which the core could have issued an operation (A. Yasin, "A
// Top-Down Method for Performance Analysis and Counters Architecture", 2014; AMD's Processor
// Programming Reference for family 19h, "Pipeline Utilization").
const struct metric_family metric_families[] = {
    {"ipc", "instructions per cycle", NULL, {"instructions", "cycles"}, {0, 1}, {{"ipc", {1}}}},
    {"branch-miss-ratio",
     "branches that were mispredicted",
     NULL,
     {"branch-misses", "branches"},
     {0, 1},
     {{"branch-miss-ratio", {1}}}},
    {"cache-miss-ratio",
     "references to the last-level cache that missed",
     NULL,
     {"cache-misses", "cache-references"},
     {0, 1},
     {{"cache-miss-ratio", {1}}}},
    {"topdown",
     TOPDOWN_SUMMARY,
     "snb,snb_ep,ivb,ivb_ep,hsw,hsw_ep,bdw,bdw_ep,skl,skx,clx",
     {"cycles", "IDQ_UOPS_NOT_DELIVERED:CORE", "UOPS_ISSUED:ANY", "UOPS_RETIRED:RETIRE_SLOTS",
      "INT_MISC:RECOVERY_CYCLES"},
     {4},
     {{"frontend-bound", {0, 1}},
      {"bad-speculation", {0, 0, 1, -1, 4}},
      {"backend-bound", {4, -1, -1, 0, -4}},
      {"retiring", {0, 0, 0, 1}}}},
    {"topdown",
     TOPDOWN_SUMMARY,
     "icl,icx,spr",
     {"TOPDOWN:SLOTS_P", "IDQ_UOPS_NOT_DELIVERED:CORE", "TOPDOWN:BACKEND_BOUND_SLOTS",
      "UOPS_RETIRED:SLOTS"},
     {1},
     {{"frontend-bound", {0, 1}},
      {"bad-speculation", {1, -1, -1, -1}},
      {"backend-bound", {0, 0, 1}},
      {"retiring", {0, 0, 0, 1}}}},
    {"topdown",
     TOPDOWN_SUMMARY,
     "amd64_fam19h_zen4",
     {"cycles", "DISPATCH_STALLS_1:FE_NO_OPS", "DISPATCH_STALLS_1:BE_STALLS",
      "OPS_SOURCE_DISPATCHED_FROM_DECODER:DECODER:OPCACHE:LOOP_BUFFER", "RETIRED_OPS"},
     {6},
     {{"frontend-bound", {0, 1}},
      {"bad-speculation", {0, 0, 0, 1, -1}},
      {"backend-bound", {0, 0, 1}},
      {"retiring", {0, 0, 0, 0, 1}}}},
    {0},
};

static bool letters_agree(const char *left, const char *right)
{
    for (;; left++, right++) {
        left += strspn(left, "_-.:");
        right += strspn(right, "_-.:");
        if (tolower((unsigned char)*left) != tolower((unsigned char)*right))
            return false;
        if (!*left)
            return true;
    }
}

static const char *usual_name(const char *name)
{
    static const char *const synonyms[][2] = {
        {"cpu-cycles", "cycles"},
        {"CPU_CLK_UNHALTED:THREAD", "cycles"},
        {"CPU_CLK_UNHALTED:THREAD_P", "cycles"},
        {"INST_RETIRED:ANY", "instructions"},
        {"INST_RETIRED:ANY_P", "instructions"},
        {"branch-instructions", "branches"},
    };
    for (size_t i = 0; i < COUNT_OF(synonyms); i++) {
        if (letters_agree(name, synonyms[i][0]))
            return synonyms[i][1];
    }
    return name;
}

bool counter_names_agree(const char *left, const char *right)
{
    return letters_agree(usual_name(left), usual_name(right));
}

static bool bind_inputs(const text_vector *counters, struct bound_metric *bound)
{
    size_t count = min_u64(counters->count, MAX_PROBE_COUNTERS);
    for (size_t input = 0; bound->family->inputs[input]; input++) {
        size_t place = 0;
        while (place < count &&
               !counter_names_agree(counters->items[place], bound->family->inputs[input]))
            place++;
        if (place == count)
            return false;
        bound->places[input] = (uint8_t)place;
        bound->needs |= (uint16_t)BIT(place);
    }
    return true;
}

void metrics_bind(const text_vector *counters, bound_metrics *metrics)
{
    for (const struct metric_family *family = metric_families; family->name; family++) {
        struct bound_metric bound = {.family = family};
        if (!bind_inputs(counters, &bound))
            continue;
        for (bound.metric = family->metrics; bound.metric->name; bound.metric++)
            vector_push(metrics, bound);
    }
}

double metric_value(const struct bound_metric *bound, const uint64_t *counts)
{
    double above = 0;
    double below = 0;
    for (size_t input = 0; bound->family->inputs[input]; input++) {
        double count = (double)counts[bound->places[input]];
        above += bound->metric->above[input] * count;
        below += bound->family->below[input] * count;
    }
    return below > 0 ? above / below : NAN;
}
