sonde_library(bpf bpf/libbpf_version.h bpf libbpf-dev libbpf-devel VERSION 1.0 "MAJOR_VERSION [1-9]")
sonde_program(clang clang clang)
sonde_program(llvm-strip llvm llvm)
sonde_part(BPF "--kernel" bpf clang llvm-strip)
set(kernel_folder ${CMAKE_CURRENT_LIST_DIR})
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

# The numbers of system calls differ by CPU. The compiler's own headers have them.
execute_process(COMMAND ${CMAKE_C_COMPILER} -dM -E -include asm/unistd.h -x c /dev/null
                OUTPUT_VARIABLE macros COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "#define __NR_[a-z0-9_]+" calls "${macros}")
list(FILTER calls EXCLUDE REGEX "__NR_(syscalls|arch_specific_syscall)$")
list(TRANSFORM calls REPLACE "#define __NR_(.*)" "[__NR_\\1] = \"\\1\",")
list(SORT calls)
list(JOIN calls "\n" calls)
file(CONFIGURE OUTPUT ${generated}/syscall_names.inc CONTENT "${calls}\n")
target_include_directories(sonde-core SYSTEM PRIVATE ${generated})

target_compile_definitions(sonde-core INTERFACE SONDE_HAS_BPF=$<BOOL:${SONDE_WITH_BPF}>)
if(NOT SONDE_WITH_BPF)
    set_source_files_properties(${kernel_folder}/programs.c ${kernel_folder}/tracepoint_types.c
                                PROPERTIES HEADER_FILE_ONLY ON)
    return()
endif()
set_source_files_properties(${kernel_folder}/programs_none.c PROPERTIES HEADER_FILE_ONLY ON)
target_link_libraries(sonde-core PUBLIC deps::bpf)

# Compiles `source`, and gives `loader` the object's path as `path_macro`. The other arguments are
# the headers that it needs from outside this folder.
function(sonde_bpf_object source loader path_macro)
    cmake_path(GET source STEM name)
    set(object ${generated}/${name}.o)
    set(cpu_header "CPU_HEADER=\"cpu_${CMAKE_SYSTEM_PROCESSOR}.bpf.h\"")
    file(GLOB bpf_headers CONFIGURE_DEPENDS ${kernel_folder}/*.bpf.h)
    add_custom_command(OUTPUT ${object} VERBATIM
        COMMAND ${clang_PROGRAM} -target bpf -O2 -g -Wall $<$<BOOL:${SONDE_WERROR}>:-Werror> -ffreestanding
                -ffile-prefix-map=${PROJECT_SOURCE_DIR}=. -I${CMAKE_CURRENT_SOURCE_DIR}
                -idirafter ${bpf_HEADERS} -D${cpu_header} -c ${source} -o ${object}
        COMMAND ${llvm-strip_PROGRAM} -g ${object}
        DEPENDS ${source} ${bpf_headers} ${ARGN})
    set_source_files_properties(${loader} PROPERTIES OBJECT_DEPENDS ${object}
                                COMPILE_DEFINITIONS ${path_macro}="${object}")

    # Never built: it tells the linters how the programs are compiled.
    if(CMAKE_C_COMPILER_ID STREQUAL Clang)
        add_library(${name}-programs OBJECT EXCLUDE_FROM_ALL ${source})
        target_include_directories(${name}-programs PRIVATE .)
        target_compile_definitions(${name}-programs PRIVATE ${cpu_header})
        target_compile_options(${name}-programs PRIVATE --target=bpf -ffreestanding -fno-sanitize=all
                               -fno-stack-protector -Wno-conversion -Wno-missing-prototypes
                               -idirafter${bpf_HEADERS})
    endif()
endfunction()

sonde_bpf_object(${kernel_folder}/kernel.bpf.c ${kernel_folder}/programs.c KERNEL_OBJECT_PATH
                 ${kernel_folder}/records.h model/agent_mark.h)
