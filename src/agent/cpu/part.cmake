file(GLOB cpu_agent_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c
     ${SONDE_AGENT_DIRECTORY}/python/*.c)
sonde_preloaded_agent(cpu ${cpu_agent_sources})
# A call that is passed on must leave no frame behind, whatever the build type.
target_compile_options(sonde-cpu PRIVATE -O2 -foptimize-sibling-calls)
target_link_options(sonde-cpu PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/versions.map)
