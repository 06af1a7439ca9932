// Uses every form of new and delete. With -DREPLACE, it has two of them of its own.
#include <cstdint>
#include <cstdlib>
#include <new>
#include <vector>

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): the leak is the point
static void *volatile kept;

#ifdef REPLACE
// A block from here crashes any other operator delete.
void *operator new(std::size_t size)
{
    char *block = size < SIZE_MAX / 4 ? static_cast<char *>(std::malloc(size + 48)) : nullptr;
    if (!block)
        throw std::bad_alloc();
    return block + 48;
}

void operator delete(void *block) noexcept
{
    if (block)
        std::free(static_cast<char *>(block) - 48);
}
#endif

__attribute__((noinline)) static void every_form()
{
    const auto wide = std::align_val_t(64);
    operator delete(kept = operator new(64));
    operator delete(kept = operator new(64), 64);
    operator delete(kept = operator new(64, std::nothrow), std::nothrow);
    operator delete[](kept = operator new[](64));
    operator delete[](kept = operator new[](64), 64);
    operator delete[](kept = operator new[](64, std::nothrow), std::nothrow);
    operator delete(kept = operator new(64, wide), wide);
    operator delete(kept = operator new(64, wide), 64, wide);
    operator delete(kept = operator new(64, wide, std::nothrow), wide, std::nothrow);
    operator delete[](kept = operator new[](64, wide), wide);
    operator delete[](kept = operator new[](64, wide), 64, wide);
    operator delete[](kept = operator new[](64, wide, std::nothrow), wide, std::nothrow);
}

__attribute__((noinline)) static void leak_vector()
{
    kept = new std::vector<char>(100000);
}

extern "C" int enter()
{
    every_form();
    try {
        volatile std::size_t too_much = SIZE_MAX / 2;
        kept = operator new[](too_much);
        return 1;
    } catch (const std::bad_alloc &) {
        leak_vector();
    }
    return 0;
}

// Without its C++ library, mimalloc aborts where it should throw.
int main(int count, char **)
{
    if (count == 1)
        return enter();
    every_form();
    leak_vector();
    return 0;
}
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)
