#include "runtimes/runtime.h"

#include "base/text.h"
#include "runtimes/go/go.h"
#include "runtimes/java/java.h"
#include "runtimes/node/node.h"
#include "runtimes/python/python.h"

const struct runtime_type *const all_runtimes[] = {
    &runtime_python, &runtime_go, &runtime_java, &runtime_node, NULL,
};

void runtime_note(struct runtime *runtime, const char *format, ...)
{
    string_list_add_once(runtime->notes, FORMAT_ARGUMENTS(format));
}
