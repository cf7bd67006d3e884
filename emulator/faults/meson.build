faults_lib = static_library(
  'faults',
  ['flows.cpp', 'held_frames.cpp', 'quantities.cpp', 'rule.cpp', 'rule_set.cpp', 'rule_syntax.cpp'],
  dependencies: [wire_dep, boost_headers_dep],
)
faults_dep = declare_dependency(link_with: faults_lib, dependencies: wire_dep)
