# Writes OUTPUT, a source file that holds the text of HEADERS, for src/core/declarations.h.
set(entries "")
foreach(header IN LISTS HEADERS)
  get_filename_component(family ${header} NAME_WE)
  file(READ ${header} source)
  string(APPEND entries "    {\"${family}\", R\"header(${source})header\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"core/declarations.h\"

std::span<const eaves::Header> eaves::operator_headers() {
  static constexpr Header kHeaders[] = {
${entries}  };
  return kHeaders;
}
")
