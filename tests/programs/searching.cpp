// Looks numbers up by halves, or with an argument one by one. Either way the time is spent in the
// standard library's templates.
#include <algorithm>
#include <numeric>
#include <vector>

#include "work.h"

SEPARATE bool is_known(const std::vector<int> &known, int number, bool is_slow)
{
    return is_slow ? std::find(known.begin(), known.end(), number) != known.end()
                   : std::binary_search(known.begin(), known.end(), number);
}

int main(int count, char **)
{
    std::vector<int> known(3000);
    std::iota(known.begin(), known.end(), 0);
    int found = 0;
    for (int number = 0; number < 3000; number++)
        found += is_known(known, number, count > 1);
    return found != 3000;
}
