#include "base/text.h"
#include "runtimes/java/jvm.h"

enum {
    MAX_BLOB_BYTES = 16 << 20,
    MAX_COPIED_BYTES = 32 << 20,
    MAX_BLOBS = 1 << 17,
    MAX_FRAME_WORDS = 1 << 17,
    MAX_CODELETS = 1024,
    MAX_MAP_READS = 256,
    AMPLE_CACHE_BYTES = 32 << 20,
    HEADER_BYTES = 512,
    FREE_SEGMENT = 0xff,
};

bool code_cache_open(struct jvm *jvm)
{
    const struct vm_layout *at = &jvm->at;
    struct code_cache *cache = &jvm->code;
    cache->call_stub_return = jvm_word(jvm, at->call_stub_return);
    uint64_t list = jvm_word(jvm, at->code_heaps);
    uint64_t count = jvm_number(jvm, list + at->list_length, 4);
    if (!cache->call_stub_return || count > COUNT_OF(cache->heaps))
        return false;
    uint64_t start = UINT64_MAX;
    uint64_t end = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t heap = jvm_word(jvm, jvm_word(jvm, list + at->list_items) + 8 * i);
        cache->heaps[i] = (struct code_heap){
            .address = heap,
            .start = jvm_word(jvm, heap + at->heap_memory + at->space_start),
            .end = jvm_word(jvm, heap + at->heap_memory + at->space_end),
            .segment_map = jvm_word(jvm, heap + at->heap_segment_map + at->space_start),
            .segment_shift = jvm_number(jvm, heap + at->heap_segment_shift, 4) % 16,
        };
        start = min_u64(start, cache->heaps[i].start);
        end = max_u64(end, cache->heaps[i].end);
    }
    if (!start || start >= end || end - start > UINT32_MAX || end & WORD_TAG_MASK)
        return false;
    cache->heap_count = count;
    cache->start = start;
    cache->end = end;
    return true;
}

bool code_cache_is_short_of_room(const struct jvm *jvm)
{
    const struct code_cache *cache = &jvm->code;
    for (const struct code_heap *heap = cache->heaps; heap < cache->heaps + cache->heap_count;
         heap++) {
        uint64_t used_end =
            jvm_word(jvm, heap->address + jvm->at.heap_memory + jvm->at.space_committed_end);
        if (excess_u64(heap->end, used_end) < (heap->end - heap->start) / 8)
            return true;
    }
    return cache->end - cache->start < AMPLE_CACHE_BYTES;
}

static void blob_destroy(struct blob *blob)
{
    buffer_cleanup(&blob->copy);
    map_cleanup(&blob->tokens);
    free(blob);
}

void code_cache_tidy(struct code_cache *cache)
{
    VECTOR_EACH(blob, &cache->replaced) {
        cache->copied_bytes -= (*blob)->copy.count;
        blob_destroy(*blob);
    }
    cache->replaced.count = 0;
    bool has_too_many = cache->blobs.count > MAX_BLOBS;
    if (cache->copied_bytes < MAX_COPIED_BYTES && !has_too_many)
        return;
    VECTOR_EACH(listed, &cache->blobs) {
        buffer_cleanup(&listed->blob->copy);
        map_cleanup(&listed->blob->tokens);
        if (has_too_many)
            blob_destroy(listed->blob);
    }
    cache->blobs.count = has_too_many ? 0 : cache->blobs.count;
    cache->copied_bytes = 0;
}

void code_cache_cleanup(struct code_cache *cache)
{
    code_cache_tidy(cache);
    VECTOR_EACH(listed, &cache->blobs)
        blob_destroy(listed->blob);
    vector_free(&cache->blobs);
    vector_free(&cache->replaced);
    vector_free(&cache->method_entries);
}

// Where the block that holds the address starts; 0 if there is none.
static uint64_t find_block(const struct jvm *jvm, uint64_t address)
{
    const struct code_heap *heap = jvm->code.heaps;
    while (address < heap->start || address >= heap->end) {
        if (++heap == jvm->code.heaps + jvm->code.heap_count)
            return 0;
    }
    uint64_t segment = (address - heap->start) >> heap->segment_shift;
    for (size_t reads = 0; reads < MAX_MAP_READS; reads++) {
        uint8_t map[1024];
        uint64_t first = excess_u64(segment + 1, sizeof map);
        if (!target_read(&jvm->runtime.memory, heap->segment_map + first, map, segment + 1 - first))
            return 0;
        while (segment >= first) {
            uint8_t back = map[segment - first];
            if (back == FREE_SEGMENT || back > segment)
                return 0;
            if (!back)
                return heap->start + (segment << heap->segment_shift);
            segment -= back;
        }
    }
    return 0;
}

// Empty if the block is free.
static struct cursor read_header(const struct jvm *jvm, uint64_t start, uint8_t room[HEADER_BYTES])
{
    struct cursor block = jvm_copy(jvm, start - jvm->at.block_bytes, room, HEADER_BYTES);
    cursor_bytes(&block, vm_field(block, jvm->at.block_is_used, 1) ? jvm->at.block_bytes
                                                                   : HEADER_BYTES + 1);
    return block;
}

static bool has_header(const struct vm_layout *at, const struct blob *blob, struct cursor header)
{
    return vm_field(header, at->blob_name, 8) == blob->name &&
           vm_field(header, at->blob_size, 4) == blob->end - blob->start &&
           (!blob->method || (vm_field(header, at->compiled_id, 4) == blob->compile_id &&
                              vm_field(header, at->compiled_method, 8) == blob->method));
}

bool blob_is_unchanged(const struct jvm *jvm, const struct blob *blob)
{
    uint8_t room[HEADER_BYTES];
    return has_header(&jvm->at, blob, read_header(jvm, blob->start, room)) ||
           !target_read(&jvm->runtime.memory, jvm->at.java_heap, room, 1);
}

static enum blob_kind kind_of_name(const char *name)
{
    if (text_list_contains("nmethod,native nmethod", name))
        return BLOB_METHOD;
    if (text_equals(name, "Interpreter"))
        return BLOB_INTERPRETER;
    if (text_starts_with(name, "I2C/C2I adapters"))
        return BLOB_ADAPTER;
    if (STARTS_WITH(name, "vtable chunks", "InlineCacheBuffer", "MethodHandles adapters"))
        return BLOB_DISPATCH;
    if (STARTS_WITH(name, "UpcallStub", "upcall_stub"))
        return BLOB_UPCALL;
    return strcasestr(name, "continuation") ? BLOB_CONTINUATION : BLOB_STUB;
}

// Java 25 has offsets where earlier versions have addresses.
static uint64_t address_field(const struct jvm *jvm, const struct blob *blob, struct cursor header,
                              uint64_t field)
{
    return jvm->version >= 25 ? blob->start + vm_field(header, field, 4)
                              : vm_field(header, field, 8);
}

static bool describe_method(const struct jvm *jvm, struct blob *blob, struct cursor header)
{
    const struct vm_layout *at = &jvm->at;
    blob->method = vm_field(header, at->compiled_method, 8);
    blob->compile_id = (uint32_t)vm_field(header, at->compiled_id, 4);
    blob->entry = jvm->version >= 25 ? blob->code_start + vm_field(header, at->compiled_entry, 2)
                                     : vm_field(header, at->compiled_entry, 8);
    blob->stubs_start = blob->start + vm_field(header, at->compiled_stubs, 4);
    blob->deopt_handlers[0] = address_field(jvm, blob, header, at->compiled_deopt);
    blob->deopt_handlers[1] = address_field(jvm, blob, header, at->compiled_handle_deopt);
    blob->original_pc_offset = (uint32_t)vm_field(header, at->compiled_original_pc, 4);
    // The intrinsics of method handles are methods without a frame.
    if (!blob->frame_bytes)
        blob->kind = BLOB_DISPATCH;
    bool is_installed = (int8_t)vm_field(header, at->compiled_state, 1) >= 0;
    return blob->method && is_installed;
}

static bool describe(const struct jvm *jvm, struct blob *blob, struct cursor header)
{
    const struct vm_layout *at = &jvm->at;
    uint64_t size = vm_field(header, at->blob_size, 4);
    uint64_t frame_words = vm_field(header, at->blob_frame_words, 4);
    blob->end = blob->start + size;
    blob->name = vm_field(header, at->blob_name, 8);
    blob->kind = kind_of_name(vm_name_at(&jvm->runtime.memory, blob->name).text);
    blob->code_start = address_field(jvm, blob, header, at->blob_code);
    blob->code_end = blob->start + vm_field(header, at->blob_code_end, 4);
    blob->frame_bytes = frame_words <= MAX_FRAME_WORDS ? 8 * (uint32_t)frame_words : 0;
    int16_t prologue_bytes = (int16_t)vm_field(header, at->blob_frame_complete, 2);
    blob->frame_complete = blob->code_start + (uint64_t)(prologue_bytes > 0 ? prologue_bytes : 0);
    return size <= MAX_BLOB_BYTES && blob->start < blob->code_start &&
           blob->code_start < blob->code_end && blob->code_end <= blob->end &&
           (blob->kind != BLOB_METHOD || describe_method(jvm, blob, header));
}

static struct blob_part copy_part(const struct jvm *jvm, struct blob *blob, uint64_t address,
                                  uint64_t size)
{
    struct buffer *copy = &blob->copy;
    if (size > MAX_BLOB_BYTES)
        return (struct blob_part){0};
    copy->capacity = copy->count + size + 1;
    copy->items = memory_resize(copy->items, copy->capacity, 1);
    if (!target_read(&jvm->runtime.memory, address, copy->items + copy->count, size))
        return (struct blob_part){0};
    copy->count += size;
    return (struct blob_part){copy->count - size, size};
}

// The tables that say which method and line each place in the code stands for.
static void copy_tables(const struct jvm *jvm, struct blob *blob, struct cursor header)
{
    const struct vm_layout *at = &jvm->at;
    uint64_t places = vm_field(header, at->compiled_places, 4);
    if (jvm->version < 25) {
        uint64_t metadata = vm_field(header, at->compiled_metadata, 4);
        uint64_t scopes = vm_field(header, at->compiled_scopes, 8) - blob->start;
        uint64_t end = vm_field(header, at->compiled_dependencies, 4);
        blob->metadata = (struct blob_part){metadata, scopes - metadata};
        blob->scopes = (struct blob_part){scopes, places - scopes};
        blob->places = (struct blob_part){places, end - places};
        return;
    }
    uint64_t data = vm_field(header, at->compiled_immutable_data, 8);
    uint64_t scopes = vm_field(header, at->compiled_scopes, 4);
    uint64_t metadata = vm_field(header, at->blob_relocation_size, 4);
    blob->places = copy_part(jvm, blob, data + places, scopes - places);
    blob->scopes = copy_part(jvm, blob, data + scopes,
                             vm_field(header, at->compiled_immutable_size, 4) - scopes);
    blob->metadata = copy_part(jvm, blob, vm_field(header, at->blob_mutable_data, 8) + metadata,
                               vm_field(header, at->blob_mutable_size, 4) - metadata);
}

// The interpreter is a row of codelets, each with a size and a description.
static void find_method_entries(struct jvm *jvm, const struct blob *blob)
{
    const struct vm_layout *at = &jvm->at;
    uint64_t queue = jvm_word(jvm, at->interpreter_queue);
    uint64_t codelet = jvm_word(jvm, queue + at->queue_buffer);
    uint64_t end = codelet + jvm_number(jvm, queue + at->queue_end, 4);
    jvm->code.method_entries.count = 0;
    for (size_t i = 0; i < MAX_CODELETS && codelet < end; i++) {
        struct cursor header = blob_code(blob, codelet, end);
        uint64_t next = codelet + vm_field(header, at->codelet_size, 4);
        struct vm_name description =
            vm_name_at(&jvm->runtime.memory, vm_field(header, at->codelet_description, 8));
        if (text_starts_with(description.text, "method entry point"))
            vector_push(&jvm->code.method_entries, (struct method_entry){codelet, next});
        codelet = next;
    }
}

const struct method_entry *code_cache_method_entry(const struct code_cache *cache, uint64_t pc)
{
    size_t rank = vector_rank(&cache->method_entries, pc);
    const struct method_entry *entry = rank ? &cache->method_entries.items[rank - 1] : NULL;
    return entry && pc < entry->end ? entry : NULL;
}

static bool copy_blob(struct jvm *jvm, struct blob *blob)
{
    uint8_t room[HEADER_BYTES];
    struct cursor header = read_header(jvm, blob->start, room);
    if (jvm->code.copied_bytes > 2 * (size_t)MAX_COPIED_BYTES ||
        !has_header(&jvm->at, blob, header) ||
        !copy_part(jvm, blob, blob->start, blob->end - blob->start).size)
        return false;
    if (blob->kind == BLOB_METHOD)
        copy_tables(jvm, blob, header);
    if (blob->kind == BLOB_INTERPRETER)
        find_method_entries(jvm, blob);
    if (!blob_is_unchanged(jvm, blob))
        buffer_cleanup(&blob->copy);
    jvm->code.copied_bytes += blob->copy.count;
    return blob->copy.count;
}

// Puts the blob in the place of those that it overlaps. Returns when one of them was last seen.
static uint64_t list_blob(struct code_cache *cache, struct blob *blob)
{
    size_t end = vector_rank(&cache->blobs, blob->end - 1);
    size_t first = end;
    uint64_t predecessor_ns = 0;
    while (first && cache->blobs.items[first - 1].blob->end > blob->start) {
        struct blob *old = cache->blobs.items[--first].blob;
        predecessor_ns = max_u64(predecessor_ns, old->presence.last_ns);
        vector_push(&cache->replaced, old);
    }
    vector_reserve(&cache->blobs, 1);
    memmove(cache->blobs.items + first + 1, cache->blobs.items + end,
            (cache->blobs.count - end) * sizeof(struct listed_blob));
    cache->blobs.count = cache->blobs.count + first + 1 - end;
    cache->blobs.items[first] = (struct listed_blob){blob->start, blob};
    return predecessor_ns;
}

static struct blob *read_blob(struct jvm *jvm, uint64_t address)
{
    uint8_t room[HEADER_BYTES];
    uint64_t block = find_block(jvm, address);
    struct blob found = {.start = block + jvm->at.block_bytes};
    if (!block || !describe(jvm, &found, read_header(jvm, found.start, room)) ||
        address < found.start || address >= found.end)
        return NULL;
    struct blob *blob = memory_copy(&found, sizeof found);
    blob->presence = history_first_sight(jvm, list_blob(&jvm->code, blob));
    if (blob->compile_id > jvm->history.highest_compile_id)
        jvm->history.highest_compile_id = blob->compile_id;
    return blob;
}

static bool may_be_freed(const struct blob *blob)
{
    return blob->method || blob->kind == BLOB_UPCALL;
}

struct blob *code_cache_find(struct jvm *jvm, uint64_t address)
{
    struct code_cache *cache = &jvm->code;
    if (!code_cache_has(cache, address))
        return NULL;
    size_t rank = vector_rank(&cache->blobs, address);
    struct blob *blob = rank ? cache->blobs.items[rank - 1].blob : NULL;
    if (blob && address >= blob->end)
        blob = NULL;
    if (blob && !jvm->history.has_ended && !history_still_there(&jvm->history, &blob->presence)) {
        blob->is_gone = blob->is_gone || !blob_is_unchanged(jvm, blob);
        if (blob->is_gone)
            blob = NULL;
        else
            history_confirm(&jvm->history, &blob->presence);
    }
    blob = blob ?: read_blob(jvm, address);
    bool is_in_code = blob && address >= blob->code_start && address < blob->code_end;
    return is_in_code && (blob->copy.count || copy_blob(jvm, blob)) ? blob : NULL;
}

bool blob_was_there(const struct jvm *jvm, const struct blob *blob)
{
    const struct jvm_history *history = &jvm->history;
    return !may_be_freed(blob) ||
           (history_still_there(history, &blob->presence) &&
            history_already_there(history, &blob->presence,
                                  blob->compile_id <= history->before.highest_compile_id));
}
