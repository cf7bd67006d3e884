clients_lib = static_library('clients', 'plain_verbs.cpp', dependencies: [root_dep, ibverbs_dep])
clients_dep = declare_dependency(link_with: clients_lib, dependencies: [root_dep, ibverbs_dep])

client_program_dep = declare_dependency(
  link_with: static_library(
    'client_program',
    ['plain_cm.cpp', 'program.cpp', 'sizes.cpp', 'waiting.cpp'],
    dependencies: [
      clients_dep,
      rdmacm_dep,
      fmt_dep,
      json_dep,
      options_dep,
    ],
  ),
  dependencies: [clients_dep, options_dep, rdmacm_dep, fmt_dep],
)
