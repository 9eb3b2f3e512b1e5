"""The Artifacts tab: the team's kept knowledge, the selected task's first."""

from cmux_team.api.artifacts import Artifact, list_artifacts
from cmux_team.ui.dashboard import looks
from cmux_team.ui.dashboard.drawing import plain
from cmux_team.ui.dashboard.pages.prose import prose
from cmux_team.ui.dashboard.pages.sheet import Sheet, View, remark
from cmux_team.ui.dashboard.rows import Row


def draw(view: View) -> Sheet:
    task_id = view.selection.row.task_id
    artifacts = sorted(
        list_artifacts(view.selection.team), key=lambda it: (it.task == task_id, it.id), reverse=True
    )
    if not artifacts:
        return remark(
            "There are no artifacts yet. Agents keep what they learn with `cmux-team artifacts add`."
        )
    choices = list(map(_row, artifacts))
    chosen = view.chosen_from(choices)
    artifact = next(each for each in artifacts if each.file == chosen)
    problems = [plain(f"✗ {problem}", "red") for problem in artifact.problems]
    return Sheet([*problems, prose(artifact.body, view.width)], choices, chosen)


def _row(artifact: Artifact) -> Row:
    mark = looks.FAILED if artifact.problems else looks.DRAFT
    origin = f"task {artifact.task}" if artifact.task.isdecimal() else ""
    return Row(artifact.file, artifact.title, mark, artifact.id, artifact.type, origin)
