steering_deps = [transport_dep, boost_headers_dep]
steering_lib = static_library(
  'steering',
  ['flow_rule.cpp', 'flow_steering.cpp', 'rss.cpp', 'rule_classifier.cpp', 'steering_key.cpp'],
  # Only the layouts of the flow specs come from libibverbs.
  dependencies: [steering_deps, ibverbs_dep.partial_dependency(compile_args: true, includes: true)],
)
steering_dep = declare_dependency(link_with: steering_lib, dependencies: steering_deps)
