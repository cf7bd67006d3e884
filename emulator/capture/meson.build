capture_lib = static_library('capture', ['capture_writer.cpp'], dependencies: [wire_dep, pcap_dep, threads_dep])
capture_dep = declare_dependency(link_with: capture_lib, dependencies: [wire_dep, threads_dep])
