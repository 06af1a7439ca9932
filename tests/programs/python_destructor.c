// Stands in front of the destructor of one of Python's types, as a tool might.
typedef void destructor(void *object);

struct type {
    long fields[6];
    destructor *destroy;
};

void wrap_destructor(struct type *type);

static destructor *original;

static void destroy(void *object)
{
    original(object);
}

void wrap_destructor(struct type *type)
{
    original = type->destroy;
    type->destroy = destroy;
}
