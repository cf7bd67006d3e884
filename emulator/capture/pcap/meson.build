capture_lib = static_library(
  'capture',
  [
    'batch_reader.cpp',
    'capture_reader.cpp',
    'capture_writer.cpp',
    'dissect.cpp',
    'input_stream.cpp',
    'pcap_file.cpp',
    'pcapng_format.cpp',
    'simple_formats.cpp',
  ],
  dependencies: [wire_dep, pcap_dep, zlib_dep, threads_dep],
)
capture_dep = declare_dependency(link_with: capture_lib, dependencies: [wire_dep, threads_dep])
