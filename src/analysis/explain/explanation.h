// The state of the explain view, shared by the file that works it out and the one with its tables.
#pragma once

#include "analysis/explain/inside.h"

// A cause as a table shows it. With --tail, durations are means.
struct finding {
    const struct cause *cause;
    uint64_t duration_ns; // with --tail, how much more than in a median one
    uint64_t tail_ns;
    uint64_t median_ns;
};

typedef VECTOR(struct finding) finding_list;

struct explanation {
    const struct analysis_context *context;
    struct subjects subjects;
    struct evidence evidence;
    struct string_pool words;
    struct splitter splitter;
    bool is_tail;

    struct breakdown *breakdown; // of the slowest subject, or of the whole tail
    struct breakdown *median;    // with --tail
    finding_list findings;       // largest first
    uint64_t whole_ns;           // the sum of the findings
    happening_list inside;
    happening_list inside_median;
};

// A closed breakdown of one subject. The caller destroys it.
struct breakdown *explanation_breakdown_of(struct explanation *explanation,
                                           const struct subject *subject);

extern const struct table_maker *const explain_tables[];
