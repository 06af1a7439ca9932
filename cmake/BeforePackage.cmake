# A package is for one CPU, whatever else `./dev build --arch` has left in the build folder.
file(GLOB_RECURSE foreign LIST_DIRECTORIES true ${CPACK_TEMPORARY_DIRECTORY}/*)
list(FILTER foreign INCLUDE REGEX "/lib/sonde/aarch64$")
if(foreign)
    file(REMOVE_RECURSE ${foreign})
endif()
