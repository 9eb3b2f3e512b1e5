"""`delivery: "pr"`: the checked branch becomes one pull request, and the task waits for it."""

from cmux_team.errors import TeamError
from cmux_team.manager.job import Job
from cmux_team.model.run import Phase


async def publish(job: Job) -> Phase:
    raise TeamError('Pull requests are not available yet. Choose another "delivery" in team.json.')
