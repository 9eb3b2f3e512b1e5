# The `git` on an agent's PATH. Worktrees share one stash with the user, so in a task's checkout this gives
# `git stash` a git folder of its own. A Verifier uses that folder for nearly every command, so that it
# does not see the lead's branch, nor the lead its commits. Every other command goes straight to $real.

count=0 is_value=
for word; do
  if [ -n "$is_value" ]; then
    is_value=
  else
    case $word in
      -C | -c | --git-dir | --work-tree | --namespace | --config-env | --attr-source) is_value=yes ;;
      -*) ;;
      *) break ;;
    esac
  fi
  count=$((count + 1))
done
case ${CMUX_TEAM_ROLE-}:${word-} in
  *:init | *:clone | *:config | *:describe | *:submodule | *:lfs) exec "$real" "$@" ;;
  *:stash | "$verifier":[a-z]*) command=$word ;;
  *) exec "$real" "$@" ;;
esac

# The options before the command become $options, as references to the arguments so that no text is evaluated.
options= number=0
while [ $number -lt $count ]; do
  number=$((number + 1))
  options="$options \"\${$number}\""
done
eval "own=\$(\"\$real\" $options rev-parse --absolute-git-dir 2>/dev/null)"
[ -f "$own/$owner_file" ] || exec "$real" "$@"

set -e
eval "action=\${$((count + 2))-}"
if [ "$command $action" = "stash branch" ]; then
  echo "A task stays on its own branch. Use \`git stash pop\`." >&2
  exit 1
fi
eval "top=\$(\"\$real\" $options rev-parse --show-toplevel)"
common=$("$real" --git-dir="$own" rev-parse --path-format=absolute --git-common-dir)
head=$("$real" --git-dir="$own" rev-parse HEAD)
private=$own/$stash_folder
if [ ! -f "$private/config" ]; then
  mkdir -p "$private/refs"
  for name in objects info lfs shallow; do
    ln -sfn "$common/$name" "$private/$name"
  done
  ln -sfn "$own/git-crypt" "$private/git-crypt"
  format=$("$real" --git-dir="$own" rev-parse --show-object-format)
  "$real" config --file="$private/new-config" core.repositoryFormatVersion 1
  "$real" config --file="$private/new-config" extensions.objectFormat "$format"
  "$real" config --file="$private/new-config" include.path "$common/config"
  "$real" config --file="$private/new-config" core.bare false
  mv "$private/new-config" "$private/config"
fi
if [ "${CMUX_TEAM_ROLE-}" != "$verifier" ] || [ ! -f "$private/HEAD" ]; then
  echo "$head" >"$private/HEAD"
fi
export GIT_INDEX_FILE="${GIT_INDEX_FILE:-$own/index}"
eval "set -- $options --git-dir=\"\$private\" --work-tree=\"\$top\" $(
  while [ $number -lt $# ]; do
    number=$((number + 1))
    printf '"${%s}" ' $number
  done
)"
exec "$real" "$@"
