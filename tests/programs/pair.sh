#!/bin/sh
# Runs two commands: a server, and its client once the server listens. That is on a TCP port if a third argument names
# one, and otherwise through rdma_cm.
listens() {
    if [ "$1" ]; then
        grep -qs ":$(printf %04X "$1") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6
    else
        grep -q . /sys/class/misc/rdma_cm/listeners
    fi
}

sh -c "exec $1" &
server=$!
until listens "$3"; do
    kill -0 $server || exit 1
    sleep 0.01
done
sh -c "$2" || { kill $server; exit 1; }
wait $server
