# Runs before each of Claude Code's commands, in bash or zsh. Its sandbox tells a command to connect to a private or
# loopback address directly, but only its proxy leads out. This makes the hosts in $local_registries reachable.
if [ -n "$SANDBOX_RUNTIME" ]; then
  export NO_PROXY=localhost,127.0.0.1,::1 no_proxy=localhost,127.0.0.1,::1
  # On Linux the command has a loopback of its own, so a registry's port is forwarded there.
  [ "$(uname)" != Linux ] || (
    proxy=${HTTP_PROXY#http://}
    for host in $(echo "$local_registries"); do
      case $host in localhost:* | 127.0.0.1:*)
        socat "TCP-LISTEN:${host#*:},bind=127.0.0.1,fork" \
          "PROXY:127.0.0.1:$host,proxyport=${proxy##*:},proxyauth=${proxy%@*}" &
      esac
    done
  ) </dev/null >/dev/null 2>&1
fi
