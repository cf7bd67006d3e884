options_lib = static_library(
  'options',
  'options.cpp',
  dependencies: [root_dep, fmt_dep, libraries['boost']],
)
options_dep = declare_dependency(link_with: options_lib, dependencies: root_dep)
