# The table of ops and its messages are megabytes, which each of our programs would hold a copy of.
# They load this instead. Users' programs link the static libraries, as do the tests.
file(CONFIGURE OUTPUT "${CMAKE_BINARY_DIR}/generated/empty.cc" CONTENT "")
add_library(kernelserve_ops SHARED "${CMAKE_BINARY_DIR}/generated/empty.cc")
target_link_libraries(kernelserve_ops PRIVATE
  "$<LINK_LIBRARY:WHOLE_ARCHIVE,kernelserve_core,kernelserve_proto>")
target_link_options(kernelserve_ops PRIVATE LINKER:-Bsymbolic-functions)

foreach(program kernelserve kernelserve-worker-cpu kernelserve-worker-cuda kernelserve-worker-xla
                kernelctl)
  if(TARGET ${program})
    # As an option it comes before the static libraries, so the linker takes nothing of its from them.
    target_link_options(${program} PRIVATE
      "LINKER:--no-as-needed,$<TARGET_FILE:kernelserve_ops>,--as-needed")
    target_link_libraries(${program} PRIVATE kernelserve_ops)
    list(APPEND KERNELSERVE_PROGRAMS ${program})
  endif()
endforeach()
