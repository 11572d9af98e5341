# The builds that scripts/sanitize makes.
include_guard(GLOBAL)

set(KERNELSERVE_SANITIZE "" CACHE STRING "address (with undefined), thread, or empty for neither")

if(KERNELSERVE_SANITIZE STREQUAL "address")
  set(sanitizer_flags -fsanitize=address,undefined -fno-sanitize-recover=all)
  # As two shared libraries, the second would ignore log_path.
  add_link_options(-static-libasan -static-libubsan)
elseif(KERNELSERVE_SANITIZE STREQUAL "thread")
  set(sanitizer_flags -fsanitize=thread)
  # Given this macro, protobuf's headers lay a map out differently from the system's library.
  # libstdc++ must still know.
  add_compile_options(-U__SANITIZE_THREAD__ -D_GLIBCXX_TSAN=1)
elseif(KERNELSERVE_SANITIZE)
  message(FATAL_ERROR "KERNELSERVE_SANITIZE is ${KERNELSERVE_SANITIZE}; give address or thread")
else()
  return()
endif()

# NDEBUG stays, since the system's Abseil and protobuf were built with it. Instrumented code draws
# false warnings from g++, and the ordinary build reports the true ones.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -DNDEBUG")
add_compile_options(${sanitizer_flags} -fno-omit-frame-pointer -w)
add_link_options(${sanitizer_flags})
