# Only x86-64 code is patched. The hooks run between a program's instructions, so they must leave
# vector registers alone, and call nothing that might not.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    enable_language(ASM)
    file(GLOB calls_agent_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.[cS])
    sonde_preloaded_agent(calls ${calls_agent_sources})
    set_source_files_properties(${calls_agent_sources} ${SONDE_AGENT_DIRECTORY}/readable.c PROPERTIES
                                COMPILE_OPTIONS "-O2;-mgeneral-regs-only;-fno-builtin")
    target_link_options(sonde-calls PRIVATE LINKER:-z,initfirst)
endif()
