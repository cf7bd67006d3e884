fabric_lib = static_library(
  'fabric',
  ['flow_table.cpp', 'held_frames.cpp', 'quantities.cpp', 'rule.cpp', 'rule_set.cpp', 'rule_syntax.cpp', 'switch_plan.cpp'],
  dependencies: [wire_dep, boost_headers_dep],
)
fabric_dep = declare_dependency(link_with: fabric_lib, dependencies: wire_dep)
