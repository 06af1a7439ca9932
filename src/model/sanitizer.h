// The functions by which the heap agent and the recorder both know that a sanitizer's hooks will
// tell of each block.
#pragma once

#define SANITIZER_INSTALL_HOOKS "__sanitizer_install_malloc_and_free_hooks"
// UBSan takes hooks too, but has no allocator.
#define SANITIZER_ALLOCATOR_MARK "__sanitizer_get_allocated_size"
// Scudo has both, and never calls the hooks.
#define SANITIZER_SCUDO_MARK "__scudo_print_stats"
