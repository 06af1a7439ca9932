#include <math.h>

#include "model/event.h"

#define BLOCK_FIELDS                 \
    {"stack", FIELD_STACK},          \
    {                                \
        "size_bytes", FIELD_UNSIGNED \
    }

DEFINE_SCHEMA(EVENT_HEAP_ALLOC, heap_alloc, BLOCK_FIELDS);
DEFINE_SCHEMA(EVENT_HEAP_FREE, heap_free, BLOCK_FIELDS, {"age_ns", FIELD_UNSIGNED},
              {"traits", FIELD_UNSIGNED});
DEFINE_SCHEMA(EVENT_HEAP_BLOCKS, heap_blocks, BLOCK_FIELDS, {"age_ns", FIELD_UNSIGNED},
              {"count", FIELD_UNSIGNED}, {"fate", FIELD_UNSIGNED});
DEFINE_SCHEMA(EVENT_HEAP_MAPPING, heap_mapping, BLOCK_FIELDS, {"is_file", FIELD_UNSIGNED},
              {"fate", FIELD_UNSIGNED});
DEFINE_SCHEMA(EVENT_HEAP_UNTOUCHED, heap_untouched, BLOCK_FIELDS, {"is_mapping", FIELD_UNSIGNED});
DEFINE_SCHEMA(EVENT_MEMORY_USAGE, memory_usage, {"anonymous_bytes", FIELD_UNSIGNED},
              {"file_bytes", FIELD_UNSIGNED}, {"live_bytes", FIELD_UNSIGNED},
              {"untouched_bytes", FIELD_UNSIGNED}, {"gap_bytes", FIELD_UNSIGNED},
              {"mapped_bytes", FIELD_UNSIGNED}, {"shared_bytes", FIELD_UNSIGNED});
DEFINE_SCHEMA(EVENT_COLLECTED_HEAP, collected_heap, {"runtime", FIELD_STRING},
              {"size_bytes", FIELD_UNSIGNED});

double heap_sample_weight(uint64_t size_bytes, uint64_t interval_bytes)
{
    return interval_bytes ? -1 / expm1(-(double)max_u64(size_bytes, 1) / (double)interval_bytes)
                          : 1;
}
