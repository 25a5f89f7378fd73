#!/bin/sh
# Runs inside `hcaframe run`, so that the server and the client share its devices.
set -eu

./tally server 127.0.0.1 7471 &
server=$!
trap 'kill $server' EXIT
until grep -q ' 7471$' /sys/class/misc/rdma_cm/listeners; do
    kill -0 $server
    sleep 0.05
done

./tally client 127.0.0.1 7471

# A fault that never fired has tested nothing.
if hcaframe fault list | grep 'fired: 0'; then
    exit 1
fi
