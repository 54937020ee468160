# What .ci/engines, .ci/cluster and .ci/tools share. They set $state, their folder, and $logs.

own_the_folder() {
    mkdir -p "$state"
    if [ ! -O "$state" ] || [ -L "$state" ]; then
        echo "$state belongs to someone else: set $1." >&2
        exit 1
    fi
}

install_packages() {
    local installed
    installed=$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null || true)
    if [ "$(grep -cx installed <<<"$installed")" != $# ]; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
    fi
}

# A pid is ours only while its start time is the one noted: pids are reused.
started_at() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }'; }

pid_of() {
    local pid since
    [ -f "$state/$1.pid" ] && read -r pid since <"$state/$1.pid" || return 1
    [ -n "$since" ] && [ "$(started_at "$pid")" = "$since" ] && echo "$pid"
}

launch() {
    local name=$1
    shift
    setsid "$@" </dev/null >"$logs/$name.log" 2>&1 &
    echo "$! $(started_at $!)" >"$state/$name.pid"
}

free_port() { python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }
