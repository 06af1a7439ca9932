// The reader of HotSpot 11, 17, 21 and 25, the JVM of OpenJDK. It needs no flag, signal or agent.
//
//   layout.h      where the JVM keeps what, by its own tables
//   history.h     whether what is read now was there at the moment of a sample
//   code_cache.h  the piece of generated code at an address
//   methods.h     a method's name, file and lines
//   scopes.h      the methods that are inlined at a place in compiled code
//   steps.h       from a frame to its caller; machine.h has what depends on the CPU
//   objects.h     the fields of objects on the Java heap; z_references.h follows them under ZGC
//   threads.h     Java's threads; waits.h says what they wait for
//   heap.h        how much of the Java heap is in use
#pragma once

#include "runtimes/runtime.h"

extern const struct runtime_type runtime_java;

#define JAVA_PERF_MAP_REMEDY                                                                    \
    "Run java with -XX:+PreserveFramePointer, and have it write a perf map: jcmd PID "          \
    "Compiler.perfmap, or -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit (from Java 17 " \
    "on)."
