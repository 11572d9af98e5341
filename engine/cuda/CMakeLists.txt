find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY cudnn HINTS "${CUDAToolkit_LIBRARY_DIR}")
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h
  HINTS "${CMAKE_BINARY_DIR}/deps/cudnn-frontend/include"
        "${KERNELSERVE_ROOT}/build/deps/cudnn-frontend/include")
if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY OR NOT CUDNN_FRONTEND_INCLUDE_DIR)
  message(FATAL_ERROR "The CUDA worker needs cuDNN 9, and the headers of its graph API, which "
                      "scripts/setup fetches. To build without it, set KERNELSERVE_CUDA=OFF.")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)

# What NVRTC compiles kernels from.
file(GLOB headers CONFIGURE_DEPENDS RELATIVE "${KERNELSERVE_ROOT}"
  "${KERNELSERVE_ROOT}/kernels/common/elementwise/*.h" "${KERNELSERVE_ROOT}/kernels/common/numeric/*.h"
  "${KERNELSERVE_ROOT}/kernels/cuda/jit/*")
list(APPEND headers kernels/common/formula_list.h kernels/common/host_device.h
  kernels/common/params/row_kind.h kernels/common/params/value_error.h kernels/common/reduction/rule.h)
list(TRANSFORM headers PREPEND "${KERNELSERVE_ROOT}/" OUTPUT_VARIABLE paths)
set(embed "${KERNELSERVE_ROOT}/scripts/cmake/EmbedHeaders.cmake")
add_custom_command(OUTPUT embedded_headers.cc DEPENDS ${paths} "${embed}" VERBATIM
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${KERNELSERVE_ROOT}" "-DHEADERS=${headers}"
          -DOUT=embedded_headers.cc -P "${embed}")

add_library(kernelserve_cuda STATIC ${sources} embedded_headers.cc)
target_include_directories(kernelserve_cuda SYSTEM PRIVATE
  "${CUDNN_INCLUDE_DIR}" "${CUDNN_FRONTEND_INCLUDE_DIR}")
# The graph API only describes work, so optimising its headers would be build time wasted.
set_source_files_properties(library/cudnn_graph.cc PROPERTIES
  COMPILE_OPTIONS -O1 COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB)
target_link_libraries(kernelserve_cuda
  PUBLIC kernelserve_chain
  PRIVATE kernelserve_cuda_kernels absl::cleanup CUDA::cublasLt CUDA::nvrtc "${CUDNN_LIBRARY}"
          ${CMAKE_DL_LIBS})
