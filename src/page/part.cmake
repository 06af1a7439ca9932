# The page's script is bundled from web/ and embedded by bundle.c.
option(SONDE_WITH_PAGE "The HTML report; needs Node.js, and npm to fetch esbuild and uPlot" ${SONDE_WITH_ALL})
if(NOT SONDE_WITH_PAGE)
    return()
endif()
find_program(SONDE_NODE node)
find_program(SONDE_NPM npm)
if(NOT SONDE_NODE OR NOT SONDE_NPM)
    message(WARNING "Building without the HTML report: install nodejs and npm, or set SONDE_WITH_PAGE=OFF")
    return()
endif()

set(web ${PROJECT_SOURCE_DIR}/web)
set(bundle ${CMAKE_CURRENT_BINARY_DIR}/page)
set(bundled ${bundle}/page.js ${bundle}/page.css ${bundle}/page.sha256)
file(GLOB_RECURSE web_sources CONFIGURE_DEPENDS ${web}/src/*.ts ${web}/src/*.css)
add_custom_command(OUTPUT ${bundled} VERBATIM COMMENT "Bundling the page"
                   COMMAND ${web}/install
                   COMMAND ${SONDE_NODE} ${web}/bundle.js ${bundle}
                   DEPENDS ${web_sources} ${web}/bundle.js ${web}/package-lock.json)
set_source_files_properties(page/bundle.c PROPERTIES OBJECT_DEPENDS "${bundled}"
                            COMPILE_DEFINITIONS PAGE_BUNDLE="${bundle}")
