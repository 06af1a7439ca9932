add_compile_definitions(TESTS_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}")
# cmocka 1 lacks what cmocka 2 wants in place of assert_in_range().
add_compile_definitions(CMOCKA_DISABLE_DEPRECATION_WARNINGS)

add_library(test-support STATIC unit/support.c)
target_link_libraries(test-support PUBLIC sonde-core)
target_include_directories(test-support PUBLIC unit)

file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${unit_tests})
    string(REGEX REPLACE ".*/test_(.*)\\.c" "\\1" name ${source})
    add_executable(unit-${name} ${source})
    target_link_libraries(unit-${name} PRIVATE test-support deps::cmocka m)
    add_test(NAME unit-${name} COMMAND unit-${name})
endforeach()

# With a fixed seed and a fixed number of runs, each fuzzer is also a quick property test.
if(SONDE_FUZZERS)
    set(seeds ${CMAKE_CURRENT_BINARY_DIR}/seeds)
    set(idle_code 0x401000)
    add_custom_command(OUTPUT idle DEPENDS fuzz/agents/idle.c VERBATIM
        COMMAND ${CMAKE_C_COMPILER} -O1 -D_GNU_SOURCE -static -nostartfiles -Wl,-e,idle_start,-Ttext=${idle_code}
                ${CMAKE_CURRENT_SOURCE_DIR}/fuzz/agents/idle.c -o idle)
    add_library(stand-in-hub OBJECT fuzz/agents/stand_in_hub.c idle)
    target_link_libraries(stand-in-hub PUBLIC test-support)
    target_compile_definitions(stand-in-hub PRIVATE IDLE_PROGRAM="${CMAKE_CURRENT_BINARY_DIR}/idle"
                               IDLE_CODE_ADDRESS=${idle_code})
    file(GLOB fuzzers CONFIGURE_DEPENDS fuzz/*.c)
    foreach(source ${fuzzers})
        get_filename_component(name ${source} NAME_WE)
        add_executable(fuzz-${name} ${source})
        target_link_libraries(fuzz-${name} PRIVATE test-support -fsanitize=fuzzer)
        file(MAKE_DIRECTORY ${seeds}/${name})
        set(runs 100000)
        set(lengths -max_len=20000)
        if(name MATCHES "^(recording|remote|archive|fleet)$")
            set(runs 3000)
        elseif(name MATCHES "^(python|java|go|node)_")
            set(runs 15000)
        elseif(name STREQUAL query)
            set(runs 1000)
        elseif(name MATCHES "^agent_")
            set(runs 1500)
            # Any bytes are a script for the stand-in, so long ones serve as well as seeds would.
            set(lengths -max_len=600 -len_control=0)
            target_link_libraries(fuzz-${name} PRIVATE stand-in-hub)
        endif()
        if(name MATCHES "^import_(.*)")
            set(runs 1500)
            file(GLOB examples fixtures/import/${CMAKE_MATCH_1}/*)
            file(COPY ${examples} DESTINATION ${seeds}/${name})
        endif()
        add_test(NAME fuzz-${name} COMMAND sh -c
                 "found=$(mktemp -d); \"$@\" \"$found\" ${seeds}/${name}; status=$?; rm -r \"$found\"; exit $status"
                 sh $<TARGET_FILE:fuzz-${name}> -seed=1 -runs=${runs} ${lengths} -timeout=20)
    endforeach()
    file(GLOB recordings fixtures/*.sonde)
    file(COPY ${recordings} DESTINATION ${seeds}/recording)
    file(COPY fixtures/library.zip DESTINATION ${seeds}/archive)
    file(GLOB texts fixtures/*.map)
    file(COPY ${texts} DESTINATION ${seeds}/text)
    add_custom_command(TARGET fuzz-cfi POST_BUILD VERBATIM
        COMMAND ${CMAKE_C_COMPILER} -O2 -D_GNU_SOURCE ${CMAKE_CURRENT_SOURCE_DIR}/programs/stacks.c -o seed-program
        COMMAND objcopy -O binary -j .eh_frame seed-program ${seeds}/cfi/eh_frame
        COMMAND objcopy -O binary -j .text seed-program ${seeds}/code/text)
endif()
