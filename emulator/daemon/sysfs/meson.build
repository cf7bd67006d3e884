sysfs_deps = [daemon_dep, json_dep, threads_dep, ibverbs_dep.partial_dependency(compile_args: true, includes: true)]
sysfs_lib = static_library(
  'sysfs',
  [
    'daemon_reader.cpp',
    'layout.cpp',
    'live_tree.cpp',
    'nldev.cpp',
    'resource_table.cpp',
    'server.cpp',
    'tree_on_disk.cpp',
  ],
  dependencies: [sysfs_deps, netlink_dep],
)
sysfs_dep = declare_dependency(link_with: sysfs_lib, dependencies: sysfs_deps)
