interpose_sources = files(
  'deep_binding.cpp',
  'dlopen.cpp',
  'exec_hooks.cpp',
  'interface_list.cpp',
  'lookup_hooks.cpp',
  'netlink_hooks.cpp',
  'open_hooks.cpp',
  'redirection.cpp',
  'rereading.cpp',
  'sysfs_tree.cpp',
)
