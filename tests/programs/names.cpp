// Overloads, a template and an operator, each with the same share of the time.
#include "work.h"

namespace geometry
{
struct Shape {
    SEPARATE void scale(int factor)
    {
        BURN(150 * factor);
    }
    SEPARATE void scale(double factor)
    {
        BURN(150 * static_cast<long>(factor));
    }
    SEPARATE void operator[](long factor)
    {
        BURN(150 * factor + 1);
    }
};

template <typename Number> SEPARATE void area(Number factor)
{
    BURN(150 * factor + 2);
}
} // namespace geometry

int main(int count, char **words)
{
    geometry::Shape shape;
    shape.scale(count);
    shape.scale(static_cast<double>(count));
    shape[count];
    geometry::area<long>(count);
    return 0;
}
