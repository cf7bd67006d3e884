options_lib = static_library(
  'options',
  'options.cpp',
  dependencies: [root_dep, fmt_dep, dependency('boost', modules: ['program_options'], include_type: 'system')],
)
options_dep = declare_dependency(link_with: options_lib, dependencies: root_dep)
