// What Python's frames hold, for working out a wait: variables, pending `with` statements, and the
// coroutines that they await. It is of use only for a frame that is not running.
//
// Limits: 256 frames of a stack, and as many variables and operands of a frame; an exception table
// of 64 KiB.
#pragma once

#include "runtimes/python/objects.h"
#include "runtimes/python/python.h"

enum {
    MAX_PYTHON_CALLS = 256
};

struct python_call {
    struct python_item item;
    frame_token token;
    const char *module;
    const char *function; // without its class
};
typedef VECTOR(struct python_call) python_calls; // leaf first

// The innermost frames of the thread with that state. False if they cannot be read.
bool python_list_calls(struct python *python, uint64_t state, python_calls *calls);
// `functions` is comma-separated.
bool python_call_is(const struct python_call *call, const char *module, const char *functions);
// Whether it is in one of the standard modules that wait on behalf of their callers.
bool python_call_is_plumbing(const struct python_call *call);

// Arguments come first.
uint64_t python_call_variable(struct python_objects *objects, const struct python_call *call,
                              size_t index);
// Each name is a key.
void python_call_list_variables(struct python_objects *objects, const struct python_call *call,
                                dict_entries *variables);
uint64_t python_call_globals(struct python_objects *objects, const struct python_call *call);
// Appends the objects on its value stack, with their own object in place of bound methods. The
// depth of that stack is not kept anywhere, so some are left over from earlier, and may be freed.
void python_call_list_operands(struct python_objects *objects, const struct python_call *call,
                               u64_vector *operands);
// Appends the context managers that it has entered and not yet left, with those that are pending
// inside the generators of contextlib's.
void python_call_list_managers(struct python *python, struct python_objects *objects,
                               const struct python_call *call, u64_vector *managers);
// Whether a lock that `last` took in a `with` may have been let go since: that call, one inside it,
// or a context manager of theirs has the name `release` in its code.
bool python_calls_may_release(struct python *python, struct python_objects *objects,
                              const python_calls *calls, const struct python_call *last);

enum generator_state {
    GENERATOR_FINISHED, // or it is no generator or coroutine
    GENERATOR_NEW,
    GENERATOR_SUSPENDED,
    GENERATOR_RUNNING,
};

// Unless it has finished, this sets `call`.
enum generator_state python_generator_call(struct python *python, struct python_objects *objects,
                                           uint64_t generator, struct python_call *call);
// The generator or coroutine that a suspended frame awaits, or 0.
uint64_t python_call_awaited(struct python_objects *objects, const struct python_call *call);

// object_names.c. Appends what the program calls the object: a global, an attribute or a variable
// that is in reach of the calls; or else its address.
void python_append_name(struct python_objects *objects, const python_calls *calls, uint64_t object,
                        struct buffer *out);
