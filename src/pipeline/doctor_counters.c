// `sonde doctor --counters`: what --counters takes, and which of it this machine can count.
#include "capture/probes/counter_plan.h"
#include "perf/counter.h"
#include "pipeline/doctor.h"
#include "state/metrics.h"

static const struct table counters_table = {
    "counters",
    "Counters",
    (const struct column[]){
        {"name", COLUMN_TEXT, COLUMN_KEY},
        {"kind", COLUMN_TEXT},
        {"available", COLUMN_BOOL},
        {"detail", COLUMN_TEXT, COLUMN_LABEL},
        {0},
    },
    TABLE_LISTING | TABLE_UNCUT,
};

static void write_row(struct table_sink *sink, const char *name, const char *kind,
                      const char *summary)
{
    SCOPED(error) struct error *lack = counter_check(name);
    SINK_ROW(sink, cell_text(name), cell_text(kind), cell_bool(!lack),
             cell_text(lack ? lack->message : summary));
}

static void write_own_name(void *sink, const char *name, const char *summary)
{
    SINK_ROW((struct table_sink *)sink, cell_text(name), cell_text("this CPU's"), cell_bool(true),
             cell_text(summary));
}

struct error *doctor_write_counters(struct table_sink *sink)
{
    table_sink_open(sink, &(struct report_head){.view = "doctor"});
    sink->begin(sink, &counters_table);
    for (const struct counter *counter = known_counters; counter->name; counter++)
        write_row(sink, counter->name,
                  counter->type == PERF_TYPE_SOFTWARE ? "software" : "hardware", NULL);
    for (const struct metric_family *family = metric_families; family->name; family++) {
        if (family == metric_families || !counter_names_agree(family->name, family[-1].name))
            write_row(sink, family->name, "derived", family->summary);
    }
    SCOPED(pfm_names) struct pfm_names *names = NULL;
    SCOPED(error) struct error *lack = counter_hardware_check() ?: pfm_names_open(&names);
    if (lack)
        SINK_ROW(sink, cell_text("(the CPU's own)"), cell_text("this CPU's"), cell_bool(false),
                 cell_text(lack->message));
    else
        pfm_names_list(names, write_own_name, sink);
    table_sink_end(sink);
    return sink->close(sink);
}
