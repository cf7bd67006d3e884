clients_lib = static_library('clients', 'plain_verbs.cpp', dependencies: [root_dep, ibverbs_dep])
clients_dep = declare_dependency(link_with: clients_lib, dependencies: [root_dep, ibverbs_dep])
