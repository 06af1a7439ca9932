option(SONDE_WITH_PFM "Know the CPU's own names for its counters" ${SONDE_WITH_ALL})
if(SONDE_WITH_PFM)
    # Only its header is used at build time.
    sonde_dependency(pfm perfmon/pfmlib_perf_event.h pfm "libpfm4-dev (or set SONDE_WITH_PFM=OFF)")
endif()
target_compile_definitions(sonde-core PRIVATE SONDE_HAS_PFM=$<BOOL:${SONDE_WITH_PFM}>)
