clients_lib = static_library('clients', 'plain_verbs.cpp', dependencies: [root_dep, ibverbs_dep])
clients_dep = declare_dependency(link_with: clients_lib, dependencies: [root_dep, ibverbs_dep])

client_program_dep = declare_dependency(
  link_with: static_library(
    'client_program',
    ['../options/options.cpp', 'plain_cm.cpp', 'program.cpp', 'waiting.cpp'],
    dependencies: [
      clients_dep,
      rdmacm_dep,
      fmt_dep,
      json_dep,
      dependency('boost', modules: ['program_options'], include_type: 'system'),
    ],
  ),
  dependencies: [clients_dep, rdmacm_dep, fmt_dep],
)
