# Gives Claude Code the sub-agent protocol when a prompt begins with the marker. The hook's JSON is on stdin.

# An agent that the manager launched has it in its system prompt.
[ -z "$CMUX_TEAM_AGENT_ID" ] || exit 0
grep -Eq '"prompt": ?"( |\\[nrt])*\[CMUX-TEAM-AGENT]' || exit 0

echo "This is the skill cmux-agent-role, so there is no need to load it."
sed '1,/^---/d' "$CLAUDE_PLUGIN_ROOT/roles/cmux-agent-role/SKILL.md"
