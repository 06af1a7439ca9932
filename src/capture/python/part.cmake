# capture/kernel/part.cmake has decided on BPF.
set(python_folder ${CMAKE_CURRENT_LIST_DIR})
if(NOT SONDE_WITH_BPF)
    set_source_files_properties(${python_folder}/sampler.c PROPERTIES HEADER_FILE_ONLY ON)
    return()
endif()
set_source_files_properties(${python_folder}/sampler_none.c PROPERTIES HEADER_FILE_ONLY ON)
sonde_bpf_object(${python_folder}/sampler.bpf.c ${python_folder}/sampler.c SAMPLER_OBJECT_PATH
                 ${python_folder}/records.h runtimes/python/layout.h runtimes/python/reading.h
                 runtimes/python/walk.h)
