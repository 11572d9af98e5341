# A script that writes OUT, which defines EmbeddedHeaders() as the files HEADERS under ROOT.
set(text "#include \"engine/cuda/jit/compiler.h\"\n\nnamespace kernelserve::jit {\n\n")
string(APPEND text "std::span<const Header> EmbeddedHeaders() {\n  static constexpr Header kAll[] = {\n")
foreach(header IN LISTS HEADERS)
  file(READ "${ROOT}/${header}" contents)
  string(APPEND text "{\"${header}\", R\"embedded(${contents})embedded\"},\n")
endforeach()
file(WRITE "${OUT}" "${text}  };\n  return kAll;\n}\n\n}  // namespace kernelserve::jit\n")
