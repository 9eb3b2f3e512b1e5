"""What a real control plane alone can show, with the manual's Role. No pod ever starts."""

import json

import pytest

from tests.support.cluster import REPORT, SHELL_AGENT

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]


def next_pod(namespace, after=None):
    """Waits for the Job controller to create it."""
    earlier = after and after["metadata"]["name"]
    return namespace.project.until(
        lambda: next((pod for pod in namespace.items("pods") if pod["metadata"]["name"] != earlier), None)
    )


def job_ids(namespace):
    return [job["metadata"]["uid"] for job in namespace.items("jobs")]


def assert_nothing_is_lost(namespace):
    """The task has not landed. It does once its check can run, and its lead has worked only once."""
    project = namespace.project
    assert project.landed() == []
    project.configure(executor={"kind": "local"})

    def has_landed():
        namespace.kubectl("delete", "jobs", "--all")  # or the manager waits a minute for a pending one
        return project.landed()

    project.until(has_landed)
    assert (project.landed(), len(project.prompts("001-implementer"))) == (["001"], 1)


def test_a_pod_has_the_template_and_its_deadlines_but_nothing_of_the_users(project, namespace):
    template = "kind: Pod\r\nspec:\r\n  nodeSelector: {pool: ci}\r\n  containers:\r\n"
    namespace.template(f"\ufeff{template}  - envFrom: [{{secretRef: {{name: keys}}}}]\r\n")
    project.start(check="exit 0", check_memory_mb=64).task("touch work")
    pod = next_pod(namespace)["spec"]
    [container], [job] = pod["containers"], namespace.items("jobs")
    assert (pod["nodeSelector"], container["envFrom"]) == ({"pool": "ci"}, [{"secretRef": {"name": "keys"}}])
    assert container["resources"]["limits"] == {"memory": "64Mi"}
    assert [volume["name"] for volume in pod["volumes"]] == ["cmux-team-work"]  # so it has no token
    assert "not for pods" not in json.dumps(job)
    assert job["spec"].keys() >= {"activeDeadlineSeconds", "ttlSecondsAfterFinished"}


def test_a_killed_manager_finds_its_job_and_says_why_its_pod_cannot_start(project, namespace):
    project.start(check="exit 0", max_attempts=1).task("touch work")
    name = next_pod(namespace)["metadata"]["name"]
    project.kill_manager()
    project.until(lambda: project.log().count("manager_started") == 2)

    waiting = {"reason": "ErrImagePull", "message": "no such image"}  # as a kubelet reports it
    patch = json.dumps({"status": {"containerStatuses": [{"name": "work", "state": {"waiting": waiting}}]}})
    namespace.kubectl("patch", "pod", name, "--subresource=status", f"--patch={patch}")
    assert namespace.shows("ErrImagePull: no such image")
    assert_nothing_is_lost(namespace)


def test_one_conductor_keeps_max_jobs_checks_going(project, namespace):
    namespace.executor(max_jobs=3)
    project.start(check="exit 0", max_conductors=1)
    tasks = {project.task(f"touch {name}") for name in "abc"}

    def tasks_with_jobs():
        return {job["metadata"]["labels"]["cmux-team/task"] for job in namespace.items("jobs")}

    project.until(lambda: tasks_with_jobs() == tasks)
    assert "0 of 1 slots in use" in project.run("status").stdout


@pytest.mark.parametrize("agents", [False, True])
def test_a_pod_that_is_lost_twice_shows_and_is_replaced(project, namespace, agents):
    namespace.executor(agents=agents)
    project.configure(agents=project.settings["agents"] | {"shell": SHELL_AGENT})
    project.start(check="exit 0", agent="shell" if agents else "scripted").task("touch work")
    pod = None
    for _ in range(2):
        pod = next_pod(namespace, after=pod)
        namespace.kubectl("delete", "pod", pod["metadata"]["name"])
    assert namespace.shows("This is tried again by itself")
    project.configure(max_attempts=2)  # A change of the settings ends the wait.
    next_pod(namespace, after=pod)


def test_abort_and_stop_delete_their_jobs(project, namespace):
    project.start(check="exit 0").task("touch work")
    next_pod(namespace)
    project.run("abort-task", "1")
    assert namespace.becomes_empty()
    project.task("touch other")
    next_pod(namespace)
    project.run("stop")
    assert namespace.becomes_empty()


def test_a_refused_or_deleted_pod_costs_no_attempt(project, namespace):
    namespace.template("spec:\n  hostNetwork: true\n")
    project.start(check="exit 0", max_attempts=1).task("touch work")
    assert namespace.shows("violates PodSecurity")

    namespace.executor()
    first = next_pod(namespace)
    namespace.kubectl("delete", "pod", first["metadata"]["name"])
    next_pod(namespace, after=first)
    assert len(job_ids(namespace)) == 1
    assert_nothing_is_lost(namespace)


def test_an_agent_whose_pod_a_quota_refuses_gets_one_once_it_is_allowed(project, namespace):
    namespace.kubectl("create", "quota", "none", "--hard=pods=0")
    namespace.executor(agents=True)
    project.start(agents={"shell": SHELL_AGENT}, agent="shell", max_attempts=1).task(REPORT)
    assert namespace.shows("quota: none")
    namespace.kubectl("delete", "quota", "none")
    assert next_pod(namespace)["metadata"]["labels"]["cmux-team/task"] == "001"


def test_doctor_names_the_access_that_is_missing(project, namespace):
    namespace.executor(namespace="default")
    assert 'User "team" cannot' in project.run("doctor", "--quick", code=1).stdout


def test_a_stopped_api_server_lands_nothing_and_its_job_is_found_again(project, namespace, cluster):
    project.start(check="exit 0", max_attempts=1).task("touch work")
    next_pod(namespace)
    jobs = job_ids(namespace)
    cluster.stop("kube-apiserver")
    try:
        assert namespace.shows("refused")
    finally:
        cluster.start_api_server()
    project.patience *= 2  # a pod may be pending for a minute before that shows
    assert namespace.shows("no nodes available")
    assert job_ids(namespace) == jobs
    assert_nothing_is_lost(namespace)
