// The native method of java/Planted.java. It works, and then calls Java again.
#include <stdint.h>

// The start of JNI's table of functions, by the indices in its specification.
typedef void (**jni_table)(void);
enum {
    GET_STATIC_METHOD_ID = 113,
    CALL_STATIC_VOID_METHOD = 141
};
typedef void *find_method(jni_table *jni, void *class, const char *name, const char *signature);
typedef void call_method(jni_table *jni, void *class, void *method, ...);

static volatile uint64_t sink;

__attribute__((noinline)) static void work_in_c(int steps)
{
    for (int i = 0; i < 2 * steps; i++)
        sink = sink * 31 + 1;
}

void Java_planted_Planted_throughC(jni_table *jni, void *class, int steps);

void Java_planted_Planted_throughC(jni_table *jni, void *class, int steps)
{
    work_in_c(steps);
    void *method = ((find_method *)(*jni)[GET_STATIC_METHOD_ID])(jni, class, "calledFromC", "(I)V");
    ((call_method *)(*jni)[CALL_STATIC_VOID_METHOD])(jni, class, method, steps);
    sink++;
}
