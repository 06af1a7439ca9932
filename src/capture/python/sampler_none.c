// For a build without BPF.
#include "capture/python/sampler.h"

struct python_sampler *python_sampler_load(struct thread_queues *queues)
{
    return NULL;
}

void python_sampler_destroy(struct python_sampler *sampler)
{
}

int python_sampler_fd(const struct python_sampler *sampler)
{
    return -1;
}

bool python_sampler_add(struct python_sampler *sampler, struct python *python)
{
    return false;
}

void python_sampler_remove(struct python_sampler *sampler, uint32_t pid)
{
}

void python_sampler_collect(struct python_sampler *sampler)
{
}
