option(SONDE_WITH_CURL "Use a ClickHouse store; needs libcurl" ${SONDE_WITH_ALL})
if(SONDE_WITH_CURL)
    # Only its header is used at build time.
    sonde_dependency(curl curl/curl.h curl "libcurl4-openssl-dev (or set SONDE_WITH_CURL=OFF)")
endif()
set_property(SOURCE clickhouse/client.c APPEND PROPERTY
             COMPILE_DEFINITIONS SONDE_HAS_CURL=$<BOOL:${SONDE_WITH_CURL}>)
install(FILES ${PROJECT_SOURCE_DIR}/scripts/sonde-continuous.service DESTINATION lib/systemd/system)
