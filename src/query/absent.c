// Stands in for the rest of this folder in a build without SQLite.
#include "query/query.h"

struct error *query_run(struct recording *recording, const struct query_request *request,
                        struct table_sink *sink, struct quality *quality)
{
    return error_new("this sonde was built without SQLite: install libsqlite3-dev and build again");
}
