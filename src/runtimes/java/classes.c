#include "base/clock.h"
#include "runtimes/java/jvm.h"

enum {
    MAX_SEARCHED = 1 << 20
};

// Many threads may wait for one class, and one listing serves them all.
#define LISTING_LASTS_NS SECONDS(1)

static uint64_t mirror_of(struct jvm *jvm, uint64_t class)
{
    return object_of_handle(jvm, class + jvm->at.class_mirror);
}

uint64_t java_class_of_mirror(struct jvm *jvm, uint64_t mirror)
{
    uint64_t class = object_number(jvm, mirror, CLASS_ADDRESS, 8);
    return class && mirror_of(jvm, class) == mirror ? class : 0;
}

// An array's class has no initialiser, and a negative layout.
static bool is_starting(const struct jvm *jvm, uint64_t class)
{
    return jvm_word(jvm, class + jvm->at.class_initialiser) &&
           (int32_t)jvm_number(jvm, class + jvm->at.class_layout, 4) > 0;
}

static void list_starting(const struct jvm *jvm, u64_vector *classes)
{
    const struct vm_layout *at = &jvm->at;
    classes->count = 0;
    if (!at->first_loading || !at->loading_classes || !at->class_initialiser)
        return;
    size_t searched = 0;
    for (uint64_t loading = jvm_word(jvm, at->first_loading); loading && searched++ < MAX_SEARCHED;
         loading = jvm_word(jvm, loading + at->loading_next)) {
        for (uint64_t class = jvm_word(jvm, loading + at->loading_classes);
             class && searched++ < MAX_SEARCHED; class = jvm_word(jvm, class + at->class_next)) {
            if (is_starting(jvm, class))
                vector_push(classes, class);
        }
    }
}

uint64_t java_class_of_initialisation_lock(struct jvm *jvm, uint64_t lock)
{
    struct starting_classes *starting = &jvm->starting;
    if (clock_now_ns() - starting->listed_ns >= LISTING_LASTS_NS) {
        list_starting(jvm, &starting->classes);
        starting->listed_ns = clock_now_ns();
    }
    VECTOR_EACH(class, &starting->classes) {
        // Older versions keep the lock in a field that only an array's class needs.
        uint64_t mirror = mirror_of(jvm, *class);
        if (lock == (object_at(jvm, mirror, CLASS_LOCK) ?: object_at(jvm, mirror, CLASS_COMPONENT)))
            return *class;
    }
    return 0;
}
