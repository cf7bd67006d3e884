memory_lib = static_library('memory', ['address_space.cpp', 'key_table.cpp', 'pd.cpp'], dependencies: wire_dep)
memory_dep = declare_dependency(link_with: memory_lib, dependencies: wire_dep)
