# A scripted agent: it runs the lines of its prompt that begin with "$ ", and fails if one does.
# $LAUNCH counts its launches from 1, $PROMPT is the prompt's file and $OUTPUT its output's.
set -e
PROMPT=$1
OUTPUT=.team/output/$CMUX_TEAM_ROLE.md
LAUNCH=$(($(ls "$SCRATCH" | grep -c "^$CMUX_TEAM_AGENT_ID\.prompt\." || true) + 1))
cp "$PROMPT" "$SCRATCH/$CMUX_TEAM_AGENT_ID.prompt.$LAUNCH"

reach() { touch "$SCRATCH/$1.reached"; }
gate() { reach "$1"; until [ -e "$SCRATCH/$1" ]; do sleep 0.1; done; }
first() { [ "$LAUNCH" = 1 ]; }
heard() { grep -v '^\$ ' "$PROMPT" | grep -q -- "$1"; }

# A Reviewer is shown its task's own steps, so it needs a script of its own.
if [ -e "$SCRATCH/$CMUX_TEAM_ROLE.sh" ]; then
  . "$SCRATCH/$CMUX_TEAM_ROLE.sh"
else
  STEPS=$(sed -n 's/^\$ //p' "$PROMPT") # inside `eval`, a killed sed would count as an agent that has finished
  eval "$STEPS"
fi
