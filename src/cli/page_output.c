#include "cli/page_output.h"

static struct error *open_page(const char *path, FILE **out)
{
    TRY(page_check());
    *out = fopen(path, "we");
    return *out ? NULL : error_from_errno("%s", path);
}

struct error *page_file_open(const char *path, struct table_sink **sink)
{
    FILE *out = NULL;
    TRY(open_page(path, &out));
    *sink = page_sink_create(out, true);
    return NULL;
}

struct error *page_file_write(const char *path, struct recording *recording,
                              const struct report_request *request)
{
    FILE *out = NULL;
    TRY(open_page(path, &out));
    struct error *error = page_write(recording, request, out);
    if (fclose(out) != 0)
        error = error_first(error, error_from_errno("close"));
    return error ? error_wrap(error, "%s", path) : NULL;
}
