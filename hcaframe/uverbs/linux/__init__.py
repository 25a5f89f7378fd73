"""A supervisor that lends a process tree device nodes and sysfs files, without privileges. It knows nothing of RDMA."""
