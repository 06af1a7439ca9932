// Writes a report's tables. A summary has those of several views, so here they get names of their
// own, are led by pointers to the largest findings, and for people are cut down to one screen.
#pragma once

#include "pipeline/report.h"

struct report_part {
    const struct analysis *analysis;
    void *state;
    const struct table_maker *maker;
};

typedef VECTOR(struct report_part) part_list;

// Whether it asks for the summary's usual tables, or for `pointers`, which is made from them.
bool overview_is_wanted(const struct report_request *request);
void parts_write(const part_list *parts, const struct report_request *request,
                 const struct analysis_context *context, struct table_sink *sink);
void part_write(const struct report_part *part, struct table_sink *sink);
