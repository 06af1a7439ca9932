file(GLOB heap_agent_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c
     ${SONDE_AGENT_DIRECTORY}/python/*.c)
sonde_preloaded_agent(heap ${heap_agent_sources} unwind/cfi.c unwind/cfi_expression.c
                      unwind/cfi_program.c unwind/cfi_step.c unwind/walker.c)
# A call that is passed on must leave no frame behind, whatever the build type.
target_compile_options(sonde-heap PRIVATE -O2 -foptimize-sibling-calls
                       -fno-builtin-malloc -fno-builtin-calloc -fno-builtin-free)
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    set_target_properties(sonde-heap PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
    target_link_options(sonde-heap PRIVATE -flto-partition=one)
endif()
