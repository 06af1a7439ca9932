# A new file joins the build by being there. Files named for a CPU are built only for it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
foreach(cpu x86_64 aarch64)
    if(NOT cpu STREQUAL CMAKE_SYSTEM_PROCESSOR)
        list(FILTER sources EXCLUDE REGEX "_${cpu}\\.c$")
    endif()
endforeach()
if(SONDE_WITH_ZYDIS)
    list(FILTER sources EXCLUDE REGEX "/infer_none\\.c$")
else()
    list(FILTER sources EXCLUDE REGEX "/infer_${CMAKE_SYSTEM_PROCESSOR}\\.c$")
endif()
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
list(REMOVE_ITEM sources ${cli_sources})

add_library(sonde-core STATIC ${sources})
target_include_directories(sonde-core PUBLIC .)
target_link_libraries(sonde-core PUBLIC deps::dw deps::elf deps::iberty deps::zstd deps::zlib deps::deflate deps::lzma
                      deps::xxhash deps::yajl $<$<BOOL:${SONDE_WITH_ZYDIS}>:deps::zydis> Threads::Threads)

add_executable(sonde ${cli_sources})
target_link_libraries(sonde PRIVATE sonde-core)
