#!/bin/sh
# usage: sandbox.sh COMMAND...
# Runs the command in a network namespace of its own, where the machine allows that.
sandbox="unshare --user --map-root-user --net"
$sandbox ip link set lo up 2>/dev/null || exec "$@"
NET_TEST_SANDBOXED=1 exec $sandbox sh -c 'ip link set lo up && exec "$@"' sh "$@"
