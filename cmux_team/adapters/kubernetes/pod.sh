# What we run inside a pod: `sh -c "$(cat pod.sh)" pod.sh VERB ...`. It needs only sh, tar and git.
# Each verb may be run again after a lost connection. Its reply is sent with its length, since a stream
# can be cut short without any error.
set -eu
REPO=/work/repo
SNAPSHOT=refs/cmux-team/snapshot

git() { command git -c core.hooksPath=/dev/null "$@"; }

create_repository() {
  git init -q "$@" .
  git config user.name cmux-team
  git config user.email cmux-team@localhost
  git config gc.auto 0
}

# The archive on stdin ends with a file `complete`, so one that was cut short is refused.
receive() {
  rm -rf /work/received
  mkdir /work/received
  tar -xzof - -C /work/received
  test -e /work/received/complete
}

# Keeps stdin in a file, and fails unless it has this length.
receive_text() {
  cat >"$1"
  test "$(wc -c <"$1")" -eq "$2"
}

exclude() {
  mkdir -p .git/info
  cat "$@" >>.git/info/exclude
}

# What earlier commands have left running, as after a timeout. As locally, a variable marks their processes.
end_commands() {
  for pid in $(grep -ls CMUX_TEAM_STEP= /proc/[0-9]*/environ | cut -d/ -f3); do
    kill -9 "$pid" 2>/dev/null || true
  done
}

verb_missing() {
  for program; do
    (unset -f git; command -v "$program" >/dev/null) || echo "$program"
  done
}

# Starts the command on stdin, once for each key, and waits a few seconds for it to end.
# Replies with its exit code (or -), its seconds and the size of its log; then the log from an offset.
verb_run() {
  step=/work/steps/$1
  if [ ! -e "$step/started" ]; then
    mkdir -p "$step"
    receive_text "$step/command" "$3"
    end_commands
    date +%s >"$step/started"
    : >"$step/log"
    # A new shell, since a subshell would keep this call's output open.
    CI=true CMUX_TEAM_STEP=$1 nohup \
      sh -c 'sh "$0/command" >>"$0/log" 2>&1; echo "$? $(date +%s)" >"$0/ending"; mv "$0/ending" "$0/ended"' \
      "$step" </dev/null >/dev/null 2>&1 &
  fi
  polls=0
  while [ ! -e "$step/ended" ] && [ $((polls += 1)) -le 25 ]; do sleep 0.2; done
  code=- until=$(date +%s)
  [ ! -e "$step/ended" ] || read -r code until <"$step/ended"
  # A command that was ended with its pod has not failed, so no exit code may be reported for it.
  [ ! -e /work/is-ending ] || { echo "The pod is ending." >&2; exit 1; }
  size=$(($(wc -c <"$step/log")))
  from=$(($2 > size - 1048576 ? $2 : size - 1048576))
  echo "$code $((until - $(cat "$step/started"))) $size"
  tail -c +$((from + 1)) "$step/log" | head -c $((size - from))
}

verb_prepare_to_end() {
  : >/work/is-ending
  end_commands
}

# Keeps the script on stdin, which the pod runs before it ends.
verb_put_teardown() {
  receive_text /work/teardown.new "$1"
  mv /work/teardown.new /work/teardown
}

# Puts back what `setup` changed, and replies with an archive of two lists of what it made. Only once.
verb_after_setup() {
  [ ! -e /work/is-set-up ] || return 0
  end_commands
  # In a pod that replaces a lost one, the agents' uncommitted work is already there, and must stay.
  if git rev-parse -q --verify $SNAPSHOT >/dev/null; then
    export GIT_INDEX_FILE=$REPO/.git/setup-index
    git read-tree $SNAPSHOT
    git ls-files -z .team | git update-index -z --force-remove --stdin
    git update-index -q --refresh
  fi
  git checkout-index --all --force
  git ls-files -z --others --exclude-standard >.git/new-files
  git ls-files -z --others --exclude-standard --directory >.git/new-by-folder
  tar -cf - .git/new-files .git/new-by-folder
}

verb_exclude_setup_outputs() {
  receive_text /work/setup-outputs "$1"
  exclude /work/setup-outputs
  : >/work/is-set-up
}

# For a check.

verb_has_tree() { [ ! -e /work/has-tree ] || echo yes; }

verb_put_tree() {
  receive
  cd /work
  rm -rf $REPO
  mv received/tree $REPO
  cd $REPO
  create_repository
  git add --all --force
  git commit -q --allow-empty -m "The candidate"
  [ ! -d /work/received/files ] || cp -R /work/received/files/. .
  exclude /work/received/excludes
  : >/work/has-tree
}

# An archive with the changes to tracked files, and the test reports that match a pattern.
verb_results() {
  end_commands
  git diff -z --name-only HEAD >.git/rewritten
  git diff --binary HEAD >.git/patch
  { [ -z "$1" ] || git ls-files -z --others --ignored -x "$1"; } | tr '\0' '\n' >.git/reports
  set -- .git/rewritten .git/patch
  while IFS= read -r name; do set -- "$@" "./$name"; done <.git/reports
  tar -cf - "$@"
}

# For agents.

# Takes in the archive's `.team/` files, and with commits named, makes the workspace that of the manager.
verb_put_workspace() {
  receive
  if [ $# -gt 0 ]; then
    branch=$1 head=$2 snapshot=$3 base=$4 base_sha=$5 merge_head=$6
    [ -d .git ] || { create_repository --object-format="$7"; echo /.team/ | exclude; }
    [ ! -e /work/received/shallow ] || cp /work/received/shallow .git/
    git index-pack --stdin </work/received/pack >/dev/null
    git symbolic-ref HEAD "refs/heads/$branch"
    # Not `git clean`, which would also remove the empty folders that `setup` made.
    git add --all
    git reset -q --hard "$snapshot"
    git reset -q --mixed "$head"
    # git's copies of the `.team/` files are older than those in the archive.
    git ls-files -z .team | git update-index -z --skip-worktree --stdin
    rm -rf .team
    git update-ref $SNAPSHOT "$snapshot"
    git update-ref "refs/heads/$base" "$base_sha"
    [ -z "$merge_head" ] || { git add --all; echo "$merge_head" >.git/MERGE_HEAD; }
    exclude /work/received/excludes
  fi
  mkdir -p .team/output .team/specs .team/artifacts
  while IFS= read -r name; do rm -f ".team/$name"; done </work/received/deleted
  [ ! -d /work/received/files ] || cp -R /work/received/files/. .
}

# An archive with the commits since the last exchange, a snapshot of the files, and the agents' `.team/` files.
verb_get_workspace() {
  cp .git/index .git/snapshot-index
  tree=$(export GIT_INDEX_FILE=.git/snapshot-index; git add --all; git write-tree)
  snapshot=$(git commit-tree -p HEAD -m Snapshot "$tree")
  echo "$(git rev-parse HEAD) $snapshot $([ ! -e .git/MERGE_HEAD ] || echo merging)" >.git/state
  printf '%s\n^%s\n' "$snapshot" "$1" | git pack-objects -q --revs --stdout >.git/pack
  mkdir -p .team/output .team/specs .team/artifacts
  tar -cf - .git/state .git/pack .team/output .team/specs .team/artifacts
}

verb=$1
shift
: >/work/alive
mkdir -p $REPO
cd $REPO
reply=/work/reply.$$
trap 'rm -f "$reply"' EXIT
"verb_$verb" "$@" >"$reply"
echo $(($(wc -c <"$reply")))
cat "$reply"
