#!/bin/sh
# Runs two commands: a server, and its client once the server listens through rdma_cm.
sh -c "exec $1" &
server=$!
until grep -q . /sys/class/misc/rdma_cm/listeners; do
    kill -0 $server || exit 1
    sleep 0.01
done
sh -c "$2" || { kill $server; exit 1; }
wait $server
