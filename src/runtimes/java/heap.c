#include "runtimes/java/heap.h"

#include "runtimes/java/z_references.h"

enum {
    MAX_Z_PARTITIONS = 64,
    Z_PARTITION_STRIDE = 4096,
};

// A space is filled from its bottom to its top. `place` holds its address.
static uint64_t space_used(const struct jvm *jvm, uint64_t place, uint64_t bottom, uint64_t top)
{
    uint64_t space = jvm_word(jvm, place);
    return excess_u64(jvm_word(jvm, space + top), jvm_word(jvm, space + bottom));
}

static uint64_t parallel_used(const struct jvm *jvm)
{
    const struct vm_layout *at = &jvm->at;
    uint64_t young = jvm_word(jvm, at->parallel_young);
    uint64_t old = jvm_word(jvm, at->parallel_old);
    return space_used(jvm, young + at->parallel_eden, at->parallel_bottom, at->parallel_top) +
           space_used(jvm, young + at->parallel_survivors, at->parallel_bottom, at->parallel_top) +
           space_used(jvm, old + at->parallel_tenured, at->parallel_bottom, at->parallel_top);
}

static uint64_t serial_used(const struct jvm *jvm, uint64_t heap)
{
    const struct vm_layout *at = &jvm->at;
    uint64_t young = jvm_word(jvm, heap + at->serial_young);
    uint64_t old = jvm_word(jvm, heap + at->serial_old);
    return space_used(jvm, young + at->serial_eden, at->serial_bottom, at->serial_top) +
           space_used(jvm, young + at->serial_survivors, at->serial_bottom, at->serial_top) +
           space_used(jvm, old + at->serial_tenured, at->serial_bottom, at->serial_top);
}

// From Java 25 on, ZGC has a partition for each node of memory.
static uint64_t z_partitions_used(const struct jvm *jvm, uint64_t heap)
{
    const struct vm_layout *at = &jvm->at;
    uint64_t first = jvm_word(jvm, heap + at->z_heap + at->z_allocator + at->z_partitions);
    uint64_t used = 0;
    for (uint64_t i = min_u64(jvm_number(jvm, at->z_partition_count, 4), MAX_Z_PARTITIONS); i--;)
        used += jvm_word(jvm, first + i * Z_PARTITION_STRIDE + at->z_partition_used);
    return used;
}

uint64_t java_heap_used_bytes(const struct jvm *jvm)
{
    const struct vm_layout *at = &jvm->at;
    uint64_t heap = jvm_word(jvm, at->java_heap);
    if (!heap)
        return 0;
    if (at->uses_g1 && at->g1_used)
        return jvm_word(jvm, heap + at->g1_used);
    if (at->uses_parallel)
        return parallel_used(jvm);
    if (at->uses_serial)
        return serial_used(jvm, heap);
    if (at->uses_shenandoah && at->shenandoah_used) {
        uint64_t generation = at->shenandoah_generation;
        return jvm_word(jvm, (generation ? jvm_word(jvm, heap + generation) : heap) +
                                 at->shenandoah_used);
    }
    if (at->uses_z && at->x_used && !jvm_has_generational_z(jvm))
        return jvm_word(jvm, heap + at->x_heap + at->x_allocator + at->x_used);
    if (at->uses_z && at->z_used)
        return jvm_word(jvm, heap + at->z_heap + at->z_allocator + at->z_used);
    return at->uses_z && at->z_partitions ? z_partitions_used(jvm, heap) : 0;
}
