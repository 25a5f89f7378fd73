#!/bin/sh
# Runs a program as a server, and again as its client. Both are given the arguments; PORT is where the server listens.
"$@" &
server=$!
until grep -qs ":$(printf %04X "$PORT") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6; do
    kill -0 $server || exit 1
    sleep 0.01
done
"$@" 127.0.0.1 || { kill $server; exit 1; }
wait $server
