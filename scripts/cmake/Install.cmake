# What `cmake --install` writes. The component "programs" is the server and kernelctl, and
# "development" is the client and engine libraries, for find_package(kernelserve).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The server looks for its workers beside itself.
set(private_libraries "${CMAKE_INSTALL_LIBDIR}/kernelserve")
set_target_properties(${KERNELSERVE_PROGRAMS} PROPERTIES
  INSTALL_RPATH "$ORIGIN/../${private_libraries}")
install(TARGETS ${KERNELSERVE_PROGRAMS} kernelserve_ops RUNTIME COMPONENT programs
        LIBRARY DESTINATION "${private_libraries}" COMPONENT programs)
if(TARGET kernelserve-worker-cuda)
  # A CUDA Toolkit is often not on the loader's path.
  set_target_properties(kernelserve-worker-cuda kernelserve_cuda_kernels PROPERTIES
    INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS kernelserve_cuda_kernels
          LIBRARY DESTINATION "${private_libraries}" COMPONENT programs)
endif()
install(FILES README.md CHANGELOG.md TYPE DOC COMPONENT programs)
install(DIRECTORY docs deploy proto TYPE DOC COMPONENT programs
        PATTERN CMakeLists.txt EXCLUDE PATTERN "fields.*" EXCLUDE PATTERN "*.cc" EXCLUDE
        PATTERN "*.binpb" EXCLUDE)

# Headers are included by their path in the repository, which is too plain a name for include/.
set(header_root "${CMAKE_INSTALL_INCLUDEDIR}/kernelserve")
foreach(folder client/cpp engine kernels/common)
  install(DIRECTORY "${folder}/" DESTINATION "${header_root}/${folder}" COMPONENT development
          FILES_MATCHING PATTERN "*.h" PATTERN cuda EXCLUDE PATTERN wire EXCLUDE
          PATTERN xla EXCLUDE PATTERN examples EXCLUDE)
endforeach()
install(DIRECTORY "${CMAKE_BINARY_DIR}/generated/kernelserve/v1"
        DESTINATION "${header_root}/kernelserve" COMPONENT development FILES_MATCHING PATTERN "*.h")

# Exports kernelserve_NAME as kernelserve::NAME, with those of our libraries that it links.
function(kernelserve_export target)
  get_target_property(exported ${target} EXPORT_NAME)
  if(exported)
    return()
  endif()
  string(REPLACE "kernelserve_" "" name ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(${target} INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
  install(TARGETS ${target} EXPORT kernelserve ARCHIVE COMPONENT development
          INCLUDES DESTINATION "${header_root}")
  get_target_property(libraries ${target} INTERFACE_LINK_LIBRARIES)
  string(REGEX MATCHALL "kernelserve_[a-z_]+" ours "${libraries}")
  foreach(library IN LISTS ours)
    kernelserve_export(${library})
  endforeach()
endfunction()
kernelserve_export(kernelserve_client)
kernelserve_export(kernelserve_cpu)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/kernelserve")
write_basic_package_version_file(kernelserveConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT kernelserve NAMESPACE kernelserve:: FILE kernelserveTargets.cmake
        DESTINATION "${package_folder}" COMPONENT development)
install(FILES "${CMAKE_CURRENT_LIST_DIR}/kernelserveConfig.cmake"
              "${CMAKE_CURRENT_BINARY_DIR}/kernelserveConfigVersion.cmake"
        DESTINATION "${package_folder}" COMPONENT development)
