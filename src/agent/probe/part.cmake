set(probe_directory ${CMAKE_CURRENT_LIST_DIR})
set(probe_sources counters.c hit.c modules.c patch.c pmu_${CMAKE_SYSTEM_PROCESSOR}.c)
list(TRANSFORM probe_sources PREPEND ${probe_directory}/)

sonde_agent(sonde-probe SHARED ${probe_sources})
target_compile_definitions(sonde-probe PRIVATE SONDE_PROBE_IS_SHARED=1)
target_compile_options(sonde-probe PRIVATE -O2)
target_link_options(sonde-probe PRIVATE LINKER:--version-script=${probe_directory}/exports.map)
set_target_properties(sonde-probe PROPERTIES SOVERSION 1)

# The static library is one object in which only the interface is global, so that no other name can
# clash with a program's.
sonde_agent(probe-objects OBJECT ${probe_sources})
target_compile_definitions(probe-objects PRIVATE SONDE_PROBE_IS_SHARED=0)
target_compile_options(probe-objects PRIVATE -O2)
add_custom_command(OUTPUT sonde-probe.o DEPENDS probe-objects $<TARGET_OBJECTS:probe-objects>
    COMMAND ${CMAKE_LINKER} -r -o sonde-probe.o $<TARGET_OBJECTS:probe-objects>
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden sonde-probe.o
    COMMAND_EXPAND_LISTS VERBATIM)
add_library(sonde-probe-static STATIC ${CMAKE_CURRENT_BINARY_DIR}/sonde-probe.o)
set_target_properties(sonde-probe-static PROPERTIES OUTPUT_NAME sonde-probe LINKER_LANGUAGE C)
target_include_directories(sonde-probe-static INTERFACE ${PROJECT_SOURCE_DIR}/include)

# The build folder is laid out like an install, so pkg-config and find_package work from either.
include(CMakePackageConfigHelpers)
function(sonde_probe_packages directory probe_include_path)
    configure_file(${probe_directory}/sonde-probe.pc.in ${directory}/pkgconfig/sonde-probe.pc @ONLY)
    configure_file(${probe_directory}/sonde-config.cmake.in ${directory}/cmake/sonde/sonde-config.cmake @ONLY)
    write_basic_package_version_file(${directory}/cmake/sonde/sonde-config-version.cmake
                                     COMPATIBILITY AnyNewerVersion)
endfunction()
configure_file(${PROJECT_SOURCE_DIR}/include/sonde/probe.h ${CMAKE_BINARY_DIR}/include/sonde/probe.h COPYONLY)
sonde_probe_packages(${CMAKE_BINARY_DIR}/lib ../../include)
file(RELATIVE_PATH installed_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
sonde_probe_packages(${CMAKE_CURRENT_BINARY_DIR}/installed ${installed_headers})

install(TARGETS sonde-probe sonde-probe-static)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/sonde TYPE INCLUDE)
install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/installed/ TYPE LIB)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/examples TYPE DOC OPTIONAL)

if(NOT CMAKE_CROSSCOMPILING AND EXISTS ${PROJECT_SOURCE_DIR}/examples/pipeline.c)
    add_executable(example-pipeline ${PROJECT_SOURCE_DIR}/examples/pipeline.c)
    target_link_libraries(example-pipeline PRIVATE sonde-probe-static Threads::Threads)
    set_target_properties(example-pipeline PROPERTIES OUTPUT_NAME pipeline
                          RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/examples)
endif()
