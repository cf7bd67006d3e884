sysfs_dep = declare_dependency()
