sysfs_deps = [daemon_dep, json_dep, threads_dep, ibverbs_dep.partial_dependency(compile_args: true, includes: true)]
sysfs_lib = static_library(
  'sysfs',
  ['daemon_reader.cpp', 'layout.cpp', 'server.cpp', 'tree_on_disk.cpp'],
  dependencies: sysfs_deps,
)
sysfs_dep = declare_dependency(link_with: sysfs_lib, dependencies: sysfs_deps)
