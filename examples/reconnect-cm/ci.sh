#!/bin/sh
# Builds the program in the current folder, and tests it on each link layer with the faults of faults.toml.
set -eu
here=$(dirname "$0")

cc -Wall -o tally "$here/tally.c" -lrdmacm -libverbs

for link_layer in infiniband ethernet; do
    timeout 120 hcaframe run --config "$here/faults.toml" -o link_layer=$link_layer \
        --strict --require-traffic --json $link_layer.json --pcap $link_layer.pcap -- sh "$here/scenario.sh"
done
