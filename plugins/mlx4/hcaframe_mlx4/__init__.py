"""Mellanox ConnectX and ConnectX-3, with the driver of Linux v2.6.25 or of rdma-core."""
