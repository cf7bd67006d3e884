# The tutorial compiles its example by hand. This target shows it to the linter.
executable('rdma_write', 'rdma_write.cpp', dependencies: ibverbs_dep, build_by_default: false)
