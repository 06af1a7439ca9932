// Where a JVM keeps what. HotSpot describes its own structures for debuggers, in tables that start
// at the exported symbols gHotSpotVMStructs and gHotSpotVMTypes.
//
// Limits: 4,096 entries in a table, 127 bytes in a name, and offsets and sizes below 64 KiB.
#pragma once

#include "runtimes/runtime.h"

// Each fact has its names in the tables of different versions, between bars. "Type::field" gives
// the offset of a field or the address of a static one, "Type" a size, and "-XX:Name" the value of
// a flag. Stacks cannot be read without those that are NEEDED.
#define VM_FACTS(NEEDED, OPTIONAL)                                                                \
    NEEDED(major_version, "Abstract_VM_Version::_vm_major_version")                               \
    NEEDED(release, "Abstract_VM_Version::_s_vm_release")                                         \
    NEEDED(call_stub_return, "StubRoutines::_call_stub_return_address")                           \
    NEEDED(code_heaps, "CodeCache::_heaps")                                                       \
    NEEDED(list_length, "GrowableArrayBase::_len|GenericGrowableArray::_len")                     \
    NEEDED(list_items, "GrowableArray<int>::_data")                                               \
    NEEDED(heap_memory, "CodeHeap::_memory")                                                      \
    NEEDED(heap_segment_map, "CodeHeap::_segmap")                                                 \
    NEEDED(heap_segment_shift, "CodeHeap::_log2_segment_size")                                    \
    NEEDED(space_start, "VirtualSpace::_low_boundary")                                            \
    NEEDED(space_end, "VirtualSpace::_high_boundary")                                             \
    NEEDED(space_committed_end, "VirtualSpace::_high")                                            \
    NEEDED(block_bytes, "HeapBlock")                                                              \
    NEEDED(block_is_used, "HeapBlock::Header::_used")                                             \
    NEEDED(blob_name, "CodeBlob::_name")                                                          \
    NEEDED(blob_size, "CodeBlob::_size")                                                          \
    NEEDED(blob_frame_words, "CodeBlob::_frame_size")                                             \
    NEEDED(blob_frame_complete, "CodeBlob::_frame_complete_offset")                               \
    NEEDED(blob_code, "CodeBlob::_code_begin|CodeBlob::_code_offset")                             \
    NEEDED(blob_code_end, "CodeBlob::_data_offset")                                               \
    OPTIONAL(blob_mutable_data, "CodeBlob::_mutable_data")                                        \
    OPTIONAL(blob_mutable_size, "CodeBlob::_mutable_data_size")                                   \
    OPTIONAL(blob_relocation_size, "CodeBlob::_relocation_size")                                  \
    NEEDED(compiled_method, "CompiledMethod::_method|nmethod::_method")                           \
    NEEDED(compiled_id, "nmethod::_compile_id")                                                   \
    NEEDED(compiled_state, "nmethod::_state")                                                     \
    NEEDED(compiled_entry, "nmethod::_verified_entry_point|nmethod::_verified_entry_offset")      \
    NEEDED(compiled_stubs, "nmethod::_stub_offset")                                               \
    NEEDED(compiled_deopt, "CompiledMethod::_deopt_handler_begin|nmethod::_deopt_handler_offset") \
    NEEDED(compiled_handle_deopt,                                                                 \
           "CompiledMethod::_deopt_mh_handler_begin|nmethod::_deopt_mh_handler_offset")           \
    NEEDED(compiled_original_pc, "nmethod::_orig_pc_offset")                                      \
    NEEDED(compiled_places, "nmethod::_scopes_pcs_offset")                                        \
    NEEDED(compiled_scopes, "CompiledMethod::_scopes_data_begin|nmethod::_scopes_data_offset")    \
    OPTIONAL(compiled_metadata, "nmethod::_metadata_offset")                                      \
    OPTIONAL(compiled_dependencies, "nmethod::_dependencies_offset")                              \
    OPTIONAL(compiled_immutable_data, "nmethod::_immutable_data")                                 \
    OPTIONAL(compiled_immutable_size, "nmethod::_immutable_data_size")                            \
    NEEDED(place_bytes, "PcDesc")                                                                 \
    NEEDED(place_offset, "PcDesc::_pc_offset")                                                    \
    NEEDED(place_scope, "PcDesc::_scope_decode_offset")                                           \
    NEEDED(interpreter_queue, "AbstractInterpreter::_code")                                       \
    NEEDED(queue_buffer, "StubQueue::_stub_buffer")                                               \
    NEEDED(queue_end, "StubQueue::_queue_end")                                                    \
    NEEDED(codelet_size, "InterpreterCodelet::_size")                                             \
    NEEDED(codelet_description, "InterpreterCodelet::_description")                               \
    NEEDED(method_body, "Method::_constMethod")                                                   \
    NEEDED(body_bytes, "ConstMethod")                                                             \
    NEEDED(body_words, "ConstMethod::_constMethod_size")                                          \
    NEEDED(body_constants, "ConstMethod::_constants")                                             \
    NEEDED(body_flags, "ConstMethod::_flags|ConstMethod::_flags._flags")                          \
    NEEDED(body_code_size, "ConstMethod::_code_size")                                             \
    NEEDED(body_name, "ConstMethod::_name_index")                                                 \
    NEEDED(body_signature, "ConstMethod::_signature_index")                                       \
    NEEDED(constants_bytes, "ConstantPool")                                                       \
    NEEDED(constants_class, "ConstantPool::_pool_holder")                                         \
    OPTIONAL(constants_source, "ConstantPool::_source_file_name_index")                           \
    OPTIONAL(class_source, "InstanceKlass::_source_file_name_index")                              \
    NEEDED(class_constants, "InstanceKlass::_constants")                                          \
    NEEDED(class_name, "Klass::_name")                                                            \
    NEEDED(class_super, "Klass::_super")                                                          \
    NEEDED(class_mirror, "Klass::_java_mirror")                                                   \
    NEEDED(class_loading, "Klass::_class_loader_data")                                            \
    NEEDED(loading_loader, "ClassLoaderData::_class_loader")                                      \
    NEEDED(loading_is_apart,                                                                      \
           "ClassLoaderData::_is_anonymous|ClassLoaderData::_has_class_mirror_holder")            \
    OPTIONAL(first_loading, "ClassLoaderDataGraph::_head")                                        \
    OPTIONAL(loading_next, "ClassLoaderData::_next")                                              \
    OPTIONAL(loading_classes, "ClassLoaderData::_klasses")                                        \
    OPTIONAL(class_next, "Klass::_next_link")                                                     \
    OPTIONAL(class_initialiser, "InstanceKlass::_init_thread")                                    \
    NEEDED(class_layout, "Klass::_layout_helper")                                                 \
    NEEDED(class_fields, "InstanceKlass::_fields|InstanceKlass::_fieldinfo_stream")               \
    NEEDED(symbol_length, "Symbol::_length")                                                      \
    NEEDED(symbol_text, "Symbol::_body")                                                          \
    OPTIONAL(own_symbols, "vmSymbols::_symbols[0]|Symbol::_vm_symbols[0]")                        \
    NEEDED(java_heap, "Universe::_collectedHeap")                                                 \
    NEEDED(collection_count, "CollectedHeap::_total_collections")                                 \
    NEEDED(flags, "JVMFlag::flags")                                                               \
    NEEDED(flag_count, "JVMFlag::numFlags")                                                       \
    NEEDED(flag_bytes, "JVMFlag")                                                                 \
    NEEDED(flag_name, "JVMFlag::_name")                                                           \
    NEEDED(flag_address, "JVMFlag::_addr")                                                        \
    OPTIONAL(keeps_frame_pointers, "-XX:PreserveFramePointer")                                    \
    OPTIONAL(has_narrow_references, "-XX:UseCompressedOops")                                      \
    OPTIONAL(has_narrow_classes, "-XX:UseCompressedClassPointers")                                \
    OPTIONAL(has_compact_headers, "-XX:UseCompactObjectHeaders")                                  \
    OPTIONAL(uses_g1, "-XX:UseG1GC")                                                              \
    OPTIONAL(uses_parallel, "-XX:UseParallelGC")                                                  \
    OPTIONAL(uses_serial, "-XX:UseSerialGC")                                                      \
    OPTIONAL(uses_shenandoah, "-XX:UseShenandoahGC")                                              \
    OPTIONAL(uses_z, "-XX:UseZGC")                                                                \
    OPTIONAL(z_has_generations, "-XX:ZGenerational")                                              \
    OPTIONAL(reference_base, "Universe::_narrow_oop._base|CompressedOops::_narrow_oop._base|"     \
                             "CompressedOops::_base")                                             \
    OPTIONAL(reference_shift, "Universe::_narrow_oop._shift|CompressedOops::_narrow_oop._shift|"  \
                              "CompressedOops::_shift")                                           \
    OPTIONAL(class_base, "Universe::_narrow_klass._base|CompressedKlassPointers::_base|"          \
                         "CompressedKlassPointers::_narrow_klass._base")                          \
    OPTIONAL(class_shift, "Universe::_narrow_klass._shift|CompressedKlassPointers::_shift|"       \
                          "CompressedKlassPointers::_narrow_klass._shift")                        \
    OPTIONAL(z_globals, "ZGlobalsForVMStructs::_instance_p")                                      \
    OPTIONAL(z_stale_mask, "ZGlobalsForVMStructs::_ZAddressBadMask|"                              \
                           "ZGlobalsForVMStructs::_ZPointerLoadBadMask")                          \
    OPTIONAL(x_globals, "XGlobalsForVMStructs::_instance_p")                                      \
    OPTIONAL(x_stale_mask, "XGlobalsForVMStructs::_XAddressBadMask")                              \
    OPTIONAL(x_offset_mask, "XGlobalsForVMStructs::_XAddressOffsetMask")                          \
    OPTIONAL(z_offset_mask, "ZGlobalsForVMStructs::_ZAddressOffsetMask")                          \
    OPTIONAL(z_heap_bytes, "ZHeap")                                                               \
    OPTIONAL(z_page_table, "ZHeap::_page_table")                                                  \
    OPTIONAL(z_forwarding, "ZHeap::_forwarding_table|XHeap::_forwarding_table")                   \
    OPTIONAL(z_granules, "ZGranuleMapForForwarding::_map")                                        \
    OPTIONAL(z_table_page, "ZForwarding::_virtual")                                               \
    OPTIONAL(z_table_shift, "ZForwarding::_object_alignment_shift")                               \
    OPTIONAL(z_table_length, "ZForwarding::_entries")                                             \
    OPTIONAL(z_table_bytes, "ZForwarding")                                                        \
    OPTIONAL(x_table_bytes, "XForwarding")                                                        \
    OPTIONAL(first_thread, "Threads::_thread_list")                                               \
    OPTIONAL(thread_next, "JavaThread::_next")                                                    \
    OPTIONAL(thread_list, "ThreadsSMRSupport::_java_thread_list")                                 \
    OPTIONAL(thread_list_length, "ThreadsList::_length")                                          \
    OPTIONAL(thread_list_items, "ThreadsList::_threads")                                          \
    OPTIONAL(thread_native, "JavaThread::_osthread|Thread::_osthread")                            \
    OPTIONAL(native_tid, "OSThread::_thread_id")                                                  \
    OPTIONAL(thread_object, "JavaThread::_threadObj")                                             \
    OPTIONAL(thread_mounted, "JavaThread::_vthread")                                              \
    OPTIONAL(thread_stack_end, "JavaThread::_stack_base")                                         \
    OPTIONAL(thread_stack_size, "JavaThread::_stack_size")                                        \
    OPTIONAL(thread_entering,                                                                     \
             "Thread::_current_pending_monitor|JavaThread::_current_pending_monitor")             \
    OPTIONAL(thread_awaiting,                                                                     \
             "Thread::_current_waiting_monitor|JavaThread::_current_waiting_monitor")             \
    OPTIONAL(thread_owner_id, "JavaThread::_monitor_owner_id")                                    \
    OPTIONAL(thread_locks, "JavaThread::_lock_stack")                                             \
    OPTIONAL(locks_top, "LockStack::_top")                                                        \
    OPTIONAL(locks_items, "LockStack::_base[0]")                                                  \
    OPTIONAL(monitor_object, "ObjectMonitor::_object")                                            \
    OPTIONAL(monitor_owner, "ObjectMonitor::_owner")                                              \
    OPTIONAL(monitor_stack_locker, "ObjectMonitor::_stack_locker")                                \
    OPTIONAL(g1_used, "G1CollectedHeap::_summary_bytes_used")                                     \
    OPTIONAL(parallel_young, "ParallelScavengeHeap::_young_gen")                                  \
    OPTIONAL(parallel_old, "ParallelScavengeHeap::_old_gen")                                      \
    OPTIONAL(parallel_eden, "PSYoungGen::_eden_space")                                            \
    OPTIONAL(parallel_survivors, "PSYoungGen::_from_space")                                       \
    OPTIONAL(parallel_tenured, "PSOldGen::_object_space")                                         \
    OPTIONAL(parallel_bottom, "ImmutableSpace::_bottom|MutableSpace::_bottom")                    \
    OPTIONAL(parallel_top, "MutableSpace::_top")                                                  \
    OPTIONAL(serial_young, "GenCollectedHeap::_young_gen|SerialHeap::_young_gen")                 \
    OPTIONAL(serial_old, "GenCollectedHeap::_old_gen|SerialHeap::_old_gen")                       \
    OPTIONAL(serial_eden, "DefNewGeneration::_eden_space")                                        \
    OPTIONAL(serial_survivors, "DefNewGeneration::_from_space")                                   \
    OPTIONAL(serial_tenured, "TenuredGeneration::_the_space")                                     \
    OPTIONAL(serial_bottom, "Space::_bottom|ContiguousSpace::_bottom")                            \
    OPTIONAL(serial_top, "ContiguousSpace::_top")                                                 \
    OPTIONAL(shenandoah_generation, "ShenandoahHeap::_global_generation")                         \
    OPTIONAL(shenandoah_used, "ShenandoahHeap::_used|ShenandoahGeneration::_used")                \
    OPTIONAL(z_heap, "ZCollectedHeap::_heap")                                                     \
    OPTIONAL(z_allocator, "ZHeap::_page_allocator")                                               \
    OPTIONAL(z_used, "ZPageAllocator::_used")                                                     \
    OPTIONAL(z_partitions, "ZPageAllocator::_partitions")                                         \
    OPTIONAL(z_partition_count, "ZNUMA::_count")                                                  \
    OPTIONAL(z_partition_used, "ZPartition::_used")                                               \
    OPTIONAL(x_heap, "XCollectedHeap::_heap")                                                     \
    OPTIONAL(x_allocator, "XHeap::_page_allocator")                                               \
    OPTIONAL(x_used, "XPageAllocator::_used")

// A fact that the tables lack is 0.
struct vm_layout {
#define MEMBER(member, names) uint64_t member;
    VM_FACTS(MEMBER, MEMBER)
#undef MEMBER
};

// The exported variables that say where the tables are, and where an entry has its parts.
#define VM_EXPORTS(EXPORT)                                         \
    EXPORT(fields, "gHotSpotVMStructs")                            \
    EXPORT(field_stride, "gHotSpotVMStructEntryArrayStride")       \
    EXPORT(field_type, "gHotSpotVMStructEntryTypeNameOffset")      \
    EXPORT(field_name, "gHotSpotVMStructEntryFieldNameOffset")     \
    EXPORT(field_is_static, "gHotSpotVMStructEntryIsStaticOffset") \
    EXPORT(field_offset, "gHotSpotVMStructEntryOffsetOffset")      \
    EXPORT(field_address, "gHotSpotVMStructEntryAddressOffset")    \
    EXPORT(types, "gHotSpotVMTypes")                               \
    EXPORT(type_stride, "gHotSpotVMTypeEntryArrayStride")          \
    EXPORT(type_name, "gHotSpotVMTypeEntryTypeNameOffset")         \
    EXPORT(type_size, "gHotSpotVMTypeEntrySizeOffset")

struct vm_exports {
#define MEMBER(member, name) uint64_t member;
    VM_EXPORTS(MEMBER)
#undef MEMBER
};

// Their link-time addresses. False if the file is not HotSpot.
bool vm_exports_find(Elf *elf, struct vm_exports *addresses);

enum layout_result {
    LAYOUT_NOT_YET, // the library is still being loaded
    LAYOUT_INCOMPLETE,
    LAYOUT_COMPLETE,
};

// All but the flags. The runtime's `file` is what vm_exports_find() gave.
enum layout_result vm_layout_read(const struct runtime *runtime, struct vm_layout *layout);
// They are settled by the time that the JVM has generated code.
void vm_layout_read_flags(const struct target_memory *source, struct vm_layout *layout);

// A number in a copy of a structure; 0 if it lies outside.
static inline uint64_t vm_field(struct cursor copy, uint64_t offset, size_t size)
{
    cursor_bytes(&copy, offset);
    return cursor_fixed(&copy, size);
}

// One of the JVM's compressed numbers: up to five bytes, each worth 64 times the one before, of
// which one below 192 is the last. From Java 20 on, each is stored as one more than its value.
uint32_t vm_compressed(struct cursor *in, unsigned version);

struct vm_name {
    char text[128];
};

// The start of a C string; empty if it cannot be read.
struct vm_name vm_name_at(const struct target_memory *memory, uint64_t address);
