// sonde.yml, and Perun's configuration.
#include "fuzz.h"
#include "history/config.h"
#include "history/init.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED(config) struct config config = {0};
    SCOPED(error) struct error *error = config_parse(&config, data, size);
    assert(error ? strncmp(error->message, "line ", 5) == 0 : config.benchmarks.count > 0);
    SCOPED(buffer) struct buffer converted = {0};
    SCOPED(string_list) string_list notes = {0};
    error_destroy(init_convert_perun(&converted, data, size, &notes));
    return 0;
}
