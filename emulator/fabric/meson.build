fabric_lib = static_library(
  'fabric',
  [
    'flow_table.cpp',
    'held_frames.cpp',
    'impairment.cpp',
    'impairment_stage.cpp',
    'port_pipeline.cpp',
    'quantities.cpp',
    'rule.cpp',
    'rule_set.cpp',
    'rule_syntax.cpp',
    'switch.cpp',
    'switch_plan.cpp',
  ],
  cpp_args: per_packet_args,
  dependencies: [device_dep, boost_headers_dep],
)
fabric_dep = declare_dependency(link_with: fabric_lib, dependencies: device_dep)
