"""Checks and agents in pods, through a real API server with the manual's Role."""

import pytest

from tests.support.cluster import ACP_AGENT, HELD_CHECK, IMAGE, REPORT, SHELL_AGENT
from tests.support.messages_api import MessagesApi

pytestmark = pytest.mark.node


def test_a_backlog_lands_through_jobs_on_exactly_its_tree_and_a_failure_goes_back(project, namespace):
    project.commit(
        {".gitattributes": "hidden export-ignore\n", "hidden": "", ".gitignore": ".env\nmade\n*.xml\n"}
    )
    project.write({".env": "KEY=1\n"})
    report = "echo '<testsuite><testcase name=\"one\"/></testsuite>' > report.xml"
    check = f"""test -e hidden -a -e made -a ! -e .env -a -z "$USERS_SECRET" -a ! -e {project.root} || exit 9
        {report}; if grep -s wrong work; then echo 'It says $(wrong)'; false; fi"""
    project.start(setup="touch made", check=check, check_report="report.xml", copy=[".env"], guard_tests=True)
    project.task("if first; then echo wrong; else heard 'It says $(wrong)' && echo right; fi > work")
    project.task("touch 'with space 日本語'", "--accept", "test -e made -a -e with*")
    project.wait()
    assert sorted(project.landed()) == ["001", "002"]
    assert project.git("show", "HEAD:work") == "right"
    assert "test report: pass." in project.run("events", "--task", "1").stdout
    assert namespace.becomes_empty()


def test_a_killed_manager_finds_its_job_and_a_deleted_pod_costs_no_attempt(project, namespace):
    project.start(check=HELD_CHECK, max_attempts=1).task("touch work")
    first = namespace.pod_with("runs")
    assert namespace.items("pods")[0]["spec"]["automountServiceAccountToken"] is False
    project.kill_manager()
    project.until(lambda: project.log().count(" check_started") == 2)
    assert (namespace.pod_names(), namespace.run_in(first, "cat runs")) == ([first], "\n")

    namespace.kubectl("delete", "pod", first)
    project.until(lambda: "Its pod was deleted" in project.log())
    assert project.landed() == []
    namespace.run_in(namespace.pod_with("runs"), "touch go")
    project.wait()
    assert (project.landed(), len(project.prompts("001-implementer"))) == (["001"], 1)


def test_abort_and_stop_delete_their_jobs(project, namespace):
    project.start(check=HELD_CHECK).task("touch work")
    namespace.pod_with("runs")
    project.run("abort-task", "1")
    assert namespace.becomes_empty()
    project.task("touch other")
    namespace.pod_with("runs")
    project.run("stop")
    assert namespace.becomes_empty()


def test_what_keeps_a_pod_from_running_is_shown_in_kubernetes_own_words(project, namespace):
    namespace.executor(image="localhost/missing")
    project.start(check="exit 0", max_attempts=1).task("touch work")
    assert namespace.shows("failed to pull and unpack image")

    namespace.template("spec:\n  hostNetwork: true\n")
    assert namespace.shows("violates PodSecurity")

    namespace.kubectl("create", "quota", "none", "--hard=pods=0")
    namespace.executor()
    assert namespace.shows("quota: none")

    namespace.kubectl("delete", "quota", "none")
    project.wait()
    assert project.landed() == ["001"]


def test_doctor_tries_the_access_and_the_image(project, namespace):
    assert f"a Job ran in {IMAGE}" in project.run("doctor", "--quick").stdout
    assert namespace.becomes_empty()
    namespace.executor(namespace="default")
    assert 'User "team" cannot' in project.run("doctor", "--quick", code=1).stdout


def test_a_stopped_api_server_and_an_eviction_land_nothing_unchecked(project, namespace, cluster):
    project.start(check=HELD_CHECK, max_attempts=1).task("touch work")
    pod = namespace.pod_with("runs")
    cluster.stop("kube-apiserver")
    try:
        assert "refused" in project.attention("executor")["reason"]
    finally:
        cluster.start_api_server()
    project.until(lambda: project.running("001")["command"])
    assert (project.landed(), namespace.run_in(pod, "cat runs")) == ([], "\n")

    namespace.evict(pod)
    namespace.run_in(namespace.pod_with("runs"), "touch go")
    project.wait()
    assert (project.landed(), len(project.prompts("001-implementer"))) == (["001"], 1)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("sleep 600", "timed out after 3 s"),
        ("echo more >> work", "changed tracked files"),
    ],
)
def test_a_check_that_hangs_or_edits_files_is_the_works_fault(project, namespace, bad, cause):
    project.start(check=f"if [ -e work ]; then {bad}; fi", check_timeout=3, max_attempts=1).task("touch work")
    assert cause in project.attention("aborted")["reason"]


def test_the_template_and_the_copied_files_reach_the_pod_when_asked_for(project, namespace):
    template = "kind: Pod\r\nspec:\r\n  containers:\r\n  - env: [{name: COLOUR, value: blue}]\r\n"
    project.write({".env": "KEY=1\n"})
    namespace.template(f"\ufeff{template}", send_copy=True)
    project.start(check='test "$COLOUR" = blue && grep KEY .env', copy=[".env"]).wait(
        project.task("touch work")
    )


def test_a_command_agent_in_a_pod_asks_is_traced_and_resolves_a_conflict(project, namespace, monkeypatch):
    api = MessagesApi()
    monkeypatch.setenv("ANTHROPIC_BASE_URL", api.url)
    request = """import os, urllib.request as r
r.urlopen(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', b'{"model": "m", "messages": []}').read()"""
    project.commit({"ask.py": request, "shared": "old\n", ".team/specs/plan.md": "committed\n"})
    project.write({".team/specs/plan.md": "edited since\n"})
    namespace.executor(agents=True)
    project.start(agents={"shell": SHELL_AGENT}, agent="shell", trace={}, setup="touch made")
    project.task(f"""test -e made -a -z "$USERS_SECRET" -a ! -e {project.root}
        if grep -q '^<<<' shared; then echo both > shared; git commit -qam Resolve; {REPORT}; exit; fi
        if [ -e asked ]; then {REPORT}; exit; fi
        python3 ask.py; echo mine > shared; git commit -qam 'From the pod'; touch asked
        ! cmux-team create-task --title Leak --body-file /etc/passwd; ! cmux-team skills list
        echo Which colour | cmux-team create-task --type blocker --title Colour --body -""")
    project.attention("blocker")
    project.commit({"shared": "theirs\n"})
    project.run("answer", "1", "Blue")
    project.wait()
    api.close()
    assert (project.team.specs / "plan.md").read_text() == "edited since\n"
    assert project.git("ls-files", ":!.team").split() == ["README.md", "ask.py", "asked", "shared"]
    assert project.git("show", "HEAD:shared") == "both"
    assert "From the pod" in project.git("log", "--format=%s")
    assert [task["title"] for task in project.json("tasks")] == ["A task", "Colour"]
    assert len(project.json("trace", "1")) == 1
    assert namespace.becomes_empty()


def test_an_agent_whose_pod_is_refused_starts_once_it_is_allowed(project, namespace):
    namespace.kubectl("create", "quota", "none", "--hard=pods=0")
    namespace.executor(agents=True)
    project.start(agents={"shell": SHELL_AGENT}, agent="shell", max_attempts=1).task(f"touch work; {REPORT}")
    assert namespace.shows("quota: none")
    namespace.kubectl("delete", "quota", "none")
    project.wait()
    assert project.landed() == ["001"]


def test_an_acp_agent_whose_pod_is_lost_loses_one_turn_and_no_attempt(project, namespace):
    namespace.executor(agents=True)
    project.start(
        agents={"acp": ACP_AGENT}, agent="acp", permissions="full", max_attempts=1, setup="touch made"
    )
    project.task("run test -e first || echo first turn > first")
    project.attention("no_output")
    project.run(
        "send-agent",
        "001-implementer",
        "$ run touch lost /work/waits; until [ -e /work/go ]; do sleep 0.1; done",
    )
    namespace.kubectl("delete", "pod", namespace.pod_with("waits"))

    pod = namespace.pod_with("waits")  # the message was given again
    assert namespace.run_in(pod, "cat repo/first") == "first turn\n"
    project.run("send-agent", "001-implementer", f"$ run rm lost; {REPORT}")
    namespace.run_in(pod, "touch go")
    project.wait()
    assert project.git("ls-files").split() == ["README.md", "first"]


def test_a_conductor_its_sub_agent_and_a_reviewer_work_in_pods(project, namespace):
    namespace.executor(agents=True)
    reviewer = {
        "command": ["sh", "-c", "test -e part && printf '## Verdict\\nApproved' > .team/output/reviewer.md"]
    }
    project.start(
        agents={"shell": SHELL_AGENT, "reviewer": reviewer},
        agent="shell",
        review=True,
        roles={"reviewer": {"agent": "reviewer"}},
    )
    steps = "$ test -e begun; touch part; echo Made > .team/output/implementer.md"
    spawn = f"cmux-team spawn-agent --role implementer --wait --prompt '{steps}'"
    project.wait(project.task(f"touch begun; {spawn} | grep Made; test -e part", role=""))
    assert project.git("ls-files").split() == ["README.md", "begun", "part"]


def test_proof_is_found_in_jobs_and_untested_work_waits(project, namespace):
    project.commit({"shop.py": "PRICE = 1\n", "test_shop.py": "import shop\n", ".gitignore": "__pycache__\n"})
    project.start(check="python3 test_shop.py", min_proof="reached")
    tested = project.task("echo 'TAX = 2' >> shop.py; echo 'assert shop.TAX == 2' >> test_shop.py")
    project.wait(tested)
    untested = project.task("echo 'UNUSED = 1' > unused.py")
    assert "too little proof" in project.attention("approval")["reason"]
    assert {task["id"]: task["proof"] for task in project.json("tasks")} == {
        tested: "tested",
        untested: "none",
    }
    assert project.landed() == [tested]
    assert namespace.becomes_empty()


def test_one_conductor_has_two_checks_running_at_once(project, namespace):
    project.start(check=f"if [ -e a -o -e b ]; then {HELD_CHECK}; fi", max_conductors=1)
    tasks = [project.task("touch a"), project.task("touch b")]
    project.until(lambda: len(namespace.pods_with("runs")) == 2)
    namespace.let_land(tasks)


def test_every_command_in_a_job_has_the_same_variables_and_teardown_comes_last(project, namespace):
    say = "echo {} $CI $CMUX_TEAM_TASK_ID $CMUX_TEAM_PORT $PWD $USERS_SECRET"
    in_pod = "if [ $PWD = /work/repo ]; then {} | tee -a /work/said; fi".format
    commands = {name: in_pod(say.format(name)) for name in ("setup", "check")}
    project.start(**commands, teardown="if [ $PWD = /work/repo ]; then cat /work/said; exit 3; fi")
    project.wait(project.task("touch work"))
    said = "".join(log.read_text() for log in project.team.folder.glob("output/001/teardown*.log"))
    assert said == "setup true 001 20000 /work/repo\ncheck true 001 20000 /work/repo\n"
    assert ("teardown_failed" in project.log(), project.landed()) == (True, ["001"])


def test_an_agents_pod_has_those_variables_too_and_runs_teardown_after_landing(project, namespace):
    say = (
        "echo {} $CI $CMUX_TEAM_TASK_ID $CMUX_TEAM_PORT $CMUX_TEAM_ROLE $PWD $USERS_SECRET >> ../said".format
    )
    namespace.executor(agents=True)
    project.start(
        agents={"shell": SHELL_AGENT},
        agent="shell",
        setup=f"{say('setup')}; mkdir made; touch made/日本語",
        teardown=f"if [ -e /work/go ]; then {say('teardown')}; sleep 25; fi",
    )
    project.task(f"{say('agent')}; {HELD_CHECK}; touch made/work; {REPORT}")
    pod = namespace.pod_with("runs")
    namespace.run_in(pod, "touch go")
    assert project.until(lambda: namespace.run_in(pod, "grep -q teardown said && cat said")).splitlines() == [
        "setup true 001 20000 /work/repo",
        "agent 001 20000 implementer /work/repo",
        "teardown true 001 20000 /work/repo",
    ]
    assert project.git("ls-files").split() == ["README.md", "made/work"]


@pytest.mark.parametrize("agents", [False, True])
def test_the_pod_of_an_aborted_task_runs_teardown(project, namespace, agents):
    namespace.executor(agents=agents)
    teardown = "if [ $PWD = /work/repo ]; then touch /work/torn-down; sleep 25; fi"
    project.configure(agents=project.settings["agents"] | {"shell": SHELL_AGENT})
    project.start(check=HELD_CHECK, teardown=teardown, agent="shell" if agents else "scripted")
    project.task(HELD_CHECK if agents else "touch work")
    pod = namespace.pod_with("runs")
    project.run("abort-task", "1")
    project.until(lambda: namespace.run_in(pod, "ls torn-down"))
    assert namespace.becomes_empty()


@pytest.mark.parametrize("agents", [False, True])
def test_a_verifiers_tests_send_wrong_work_back_and_land_with_the_right_work(project, namespace, agents):
    namespace.executor(agents=agents)
    project.commit({"shop.py": "PRICE = 1\n", "test_price.py": "import shop\n"})
    write_tests = f"""! grep TAX shop.py || exit 1
        echo 'import shop; assert shop.TAX == 2' > test_tax.py; echo 'TAX = 2  # mine' >> shop.py
        git add --all; git commit -qm Tests; {REPORT}"""
    project.start(
        agents={"shell": SHELL_AGENT, "verifier": {"command": ["sh", "-ec", write_tests]}},
        agent="shell",
        roles={"verifier": {"agent": "verifier"}},
        setup="touch test_made_by_setup.txt",
        check="for test in test_*.py; do python3 -B $test || exit; done",
        min_proof="verified",
        verify=True,
    )
    task = project.task(f"""if [ -e test_tax.py ]; then tax=2; else tax=1; fi
        printf 'PRICE = 1\\nTAX = %s\\n' $tax > shop.py; {REPORT}""")
    assert "Sent back for: check (1)" in project.wait(task)
    assert project.json("show-task", task)["proof"] == "verified"
    assert project.git("ls-files").split() == ["README.md", "shop.py", "test_price.py", "test_tax.py"]
    assert project.git("show", "HEAD:shop.py") == "PRICE = 1\nTAX = 2"
    assert namespace.becomes_empty()
