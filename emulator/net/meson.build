net_lib = static_library('net', ['switch_plan.cpp'], dependencies: wire_dep)
net_dep = declare_dependency(link_with: net_lib, dependencies: wire_dep)
