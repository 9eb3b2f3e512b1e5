"""The Artifacts tab: all artifacts, with those of the selected task first."""

from cmux_team.actions.artifacts import Artifact, list_artifacts
from cmux_team.ui.dashboard import theme
from cmux_team.ui.dashboard.drawing import plain
from cmux_team.ui.dashboard.markdown import markdown
from cmux_team.ui.dashboard.rows import Row
from cmux_team.ui.dashboard.tabs.content import TabContent, TabRequest, placeholder


def draw(request: TabRequest) -> TabContent:
    task_id = request.selection.row.task_id
    artifacts = sorted(
        list_artifacts(request.selection.team), key=lambda it: (it.task == task_id, it.id), reverse=True
    )
    if not artifacts:
        return placeholder(
            "There are no artifacts yet. Agents keep what they learn with `cmux-team artifacts add`."
        )
    choices = list(map(_row, artifacts))
    chosen = request.chosen_from(choices)
    artifact = next(each for each in artifacts if each.file == chosen)
    problems = [plain(f"✗ {problem}", "red") for problem in artifact.problems]
    return TabContent([*problems, markdown(artifact.body, request.width)], choices, chosen)


def _row(artifact: Artifact) -> Row:
    icon = theme.FAILED if artifact.problems else theme.DRAFT
    origin = f"task {artifact.task}" if artifact.task.isdecimal() else ""
    return Row(artifact.file, artifact.title, icon, artifact.id, artifact.type, origin)
