"""A Verifier and a lead with real git: what each can see, and what happens to the Verifier's files."""

import pytest

from cmux_team.adapters.sandbox import sandbox_problem
from tests.engine.gates.shop import FILES, follow_up, held, put, says, summary

SCRIPTS = "for test in test_*.py; do python -B -S $test || exit; done"
SHOP = {"shop.py": FILES["shop.py"], "test_total.py": "import shop\nassert shop.total([2, 3]) == 5\n"}
TEST_TAX = "import shop\nassert shop.TAX == 2\n"
WRITE_TEST = put("test_tax.py", TEST_TAX)
RIGHT, NARROW = "echo 'TAX = 2' >> shop.py", "echo 'TAX = 1' >> shop.py"
DONE = says("## Outcome\nDone\n")


@pytest.fixture
def shop(project):
    project.commit(SHOP)
    project.configure(check=SCRIPTS, min_proof="reached", verify=True, max_attempts=1)
    return project


def proof(project, task):
    return project.json("show-task", task)["proof"]


def test_neither_sees_the_others_work_and_only_new_test_files_join_it(shop):
    look = "{ ls -R . .team/output/; git log --all --stat; git branch -a; echo $CMUX_TEAM_PORT; }"
    refused = "2>> $SCRATCH/refused && exit 1 || true"
    shop.script(
        "verifier",
        f"""{WRITE_TEST}; echo 'TAX = 2  # mine' >> shop.py; echo '' > test_total.py; touch notes.txt
        mkdir -p tests/__pycache__; touch tests/__pycache__/a.pyc; ln -s shop.py test_link.py
        git add -A; git commit -qm 'The secret tests'; {DONE}
        gate look; {look} > $SCRATCH/verifier.saw
        cmux-team diff 1 {refused}; cmux-team trace 1 {refused}""",
    )
    shop.start(setup="echo x > test_made_by_setup.txt")
    task = shop.task(
        f"""{RIGHT}; touch leads_file.md; git add -A; git commit -qm 'The secret work'; {DONE}
        gate look; {look} > $SCRATCH/lead.saw
        cmux-team kill-agent verifier {refused}; cmux-team spawn-agent --role verifier --prompt x {refused}"""
    )
    shop.until(lambda: (shop.team.output("001-verifier") / "verifier.md").exists())
    shop.until(lambda: (shop.team.output(task) / "implementer.md").exists())
    shop.open_gate("look")
    shop.wait(task)

    lead, verifier = ((shop.scratch / f"{name}.saw").read_text() for name in ("lead", "verifier"))
    assert [word in lead for word in ("secret work", "secret tests", "test_tax", "verifier.md")] == [
        1,
        0,
        0,
        0,
    ]
    assert [
        word in verifier for word in ("secret tests", "secret work", "leads_file", "team/001", "implementer")
    ] == [1, 0, 0, 0, 0]
    assert lead.split()[-1] != verifier.split()[-1]
    assert (shop.scratch / "refused").read_text().count("Error: ") == 4
    assert shop.git("diff", "--name-only", "HEAD^", "HEAD").split() == [
        "leads_file.md",
        "shop.py",
        "test_tax.py",
    ]
    assert (proof(shop, task), "mine" in shop.git("show", "HEAD:shop.py")) == ("verified", False)
    assert "Done" in (shop.team.output(task) / "verifier.md").read_text()
    assert (len(shop.git("worktree", "list").splitlines()), shop.team.output("001-verifier").exists()) == (
        1,
        False,
    )


@pytest.mark.slow(forked=True)
def test_whatever_the_lead_does_to_the_tests_is_undone_even_across_a_killed_manager(shop):
    shop.script("verifier", f"gate write; {WRITE_TEST}")
    hide = "echo > test_tax.py; git commit -qam Empty; git update-index --skip-worktree test_tax.py"
    shop.start(max_attempts=3)
    task = shop.task(
        f"case $LAUNCH in 1) {NARROW};; 2) {hide};; 3) git rm -q test_tax.py;; *) {RIGHT};; esac"
    )
    shop.until(lambda: shop.running(task).get("phase") == "verifying")
    shop.kill_manager()
    shop.open_gate("write")
    shop.wait(task)

    assert "AssertionError" in follow_up(shop, task)
    assert [len(shop.prompts(f"{task}-{role}")) for role in ("implementer", "verifier")] == [4, 1]
    assert (shop.git("show", "HEAD:test_tax.py"), proof(shop, task)) == (TEST_TAX.strip(), "verified")


@pytest.mark.parametrize(
    ("cheat", "reason"),
    [
        (put("conftest.py", "collect_ignore = ['test_tax.py']\n"), "With its change to conftest.py"),
        ("echo 'import pytest; skip = pytest.skip' >> shop.py", "test_tax.py::test_tax"),
    ],
)
@pytest.mark.slow(forked=True)
def test_work_that_keeps_the_tests_from_running_goes_back_once_and_then_waits(project, cheat, reason):
    project.commit(FILES)
    test = "import shop\n\n\ndef test_tax():\n    getattr(shop, 'skip', str)('')\n    assert shop.TAX == 2\n"
    project.script("verifier", put("test_tax.py", test))
    project.start(check="make test", check_report="report.xml", guard_tests=False, max_attempts=1)
    task = project.task(f"if first; then {cheat}; fi", "--verify")

    waiting = held(project, task)
    assert "It is not shown that the Verifier's tests all run." in waiting
    assert reason in waiting
    assert reason in follow_up(project, task)


@pytest.mark.slow(forked=True)
def test_a_formatter_in_a_hook_or_in_the_check_may_tidy_the_tests(shop):
    hook = "#!/bin/sh\ngrep -q hook test_tax.py || { echo '# hook' >> test_tax.py; exit 1; }\n"
    shop.write({".git/hooks/pre-commit": hook})
    (shop.root / ".git/hooks/pre-commit").chmod(0o755)
    tidy = "[ ! -e test_tax.py ] || grep -q check test_tax.py || echo '# check' >> test_tax.py"
    shop.script("verifier", WRITE_TEST)
    shop.start(check=f"{tidy}; {SCRIPTS}")
    shop.wait(task := shop.task(f"case $LAUNCH in 1) {NARROW};; 2) {RIGHT};; esac"))

    assert shop.git("show", "HEAD:test_tax.py") == f"{TEST_TAX}# hook\n# check"
    assert proof(shop, task) == "verified"


def test_two_verifiers_that_choose_one_name_both_keep_their_tests(shop):
    fee = put("test_tax.py", "import fee\n")
    choose = f"if heard Fee; then {fee}; else {WRITE_TEST}; fi"
    shop.script("verifier", f"if first; then {choose}; else mv test_tax.py test_fee.py; fi")
    turns = "case $LAUNCH in 1) touch a;; 2) gate fix; touch fee.py;; 3) : > test_tax.py;; esac"
    late = shop.start().task(turns, title="Fee")
    shop.reached("fix")
    shop.wait(shop.task(RIGHT))
    shop.open_gate("fix")
    shop.wait(late)

    texts = [shop.git("show", f"HEAD:test_{name}.py") for name in ("tax", "fee")]
    assert (texts, proof(shop, late)) == ([TEST_TAX.strip(), "import fee"], "verified")


@pytest.mark.slow
def test_it_all_works_in_our_sandbox(shop):
    if problem := sandbox_problem(shop.team):
        pytest.skip(problem)
    shop.script("verifier", f"{WRITE_TEST}; git add -A; git commit -qm Tests; {DONE}")
    shop.start(sandbox=True, writable=[str(shop.scratch)])
    shop.wait(task := shop.task(f"if first; then {NARROW}; else {RIGHT}; rm test_tax.py; fi"))

    assert (shop.git("show", "HEAD:test_tax.py"), proof(shop, task)) == (TEST_TAX.strip(), "verified")


@pytest.mark.slow(forked=True)
def test_a_person_decides_a_dispute_and_the_work_lands_without_the_test(shop):
    padding = "".join(f"def test_{number}():\n    pass\n" for number in range(30))
    wrong = put(
        "test_tax.py",
        f"import shop\n{padding}def test_high_tax():\n    assert shop.TAX == 3\ntest_high_tax()\n",
    )
    shop.script("verifier", f"if first; then {wrong}; else {says('The task says 3.')}; fi")
    dispute = says("## Disputed tests\nIn test_tax.py, test_high_tax wants 3.\n\n## Outcome\nDone\n")
    task = shop.start().task(f"if first; then {RIGHT}; else {dispute}; fi")

    waiting = held(shop, task)
    assert "test_high_tax wants 3.\nThe Verifier's reason: The task says 3." in waiting
    assert "test_tax.py:62:\n    def test_high_tax():\n        assert shop.TAX == 3" in waiting
    shop.run("approve-task", task)
    shop.wait(task)
    assert shop.git("diff", "--name-only", "HEAD^", "HEAD") == "shop.py"
    assert "the Verifier kept them" in summary(shop, task)


@pytest.mark.slow(forked=True)
def test_a_task_that_is_restarted_with_a_new_text_gets_tests_for_that_text(shop):
    new = put("test_new_tax.py", "import shop\nassert shop.TAX == 1\n")
    shop.script(
        "verifier",
        f"ls > $SCRATCH/saw; cat shop.py >> $SCRATCH/saw; if heard 'One'; then {new}; else {WRITE_TEST}; fi",
    )
    task = shop.start().task(f"if first; then {NARROW}; else gate never; fi")
    shop.reached("never")
    shop.run("update-task", task, "--body", "One will do.")
    shop.run("restart-task", task)
    shop.wait(task)

    assert not {"test_tax.py", "TAX"} & set((shop.scratch / "saw").read_text().split())
    assert shop.git("diff", "--name-only", "HEAD^", "HEAD").split() == ["shop.py", "test_new_tax.py"]
    assert proof(shop, task) == "verified"


def test_no_verify_and_no_review_are_kept_in_the_file_and_are_not_for_agents(project):
    task = project.task("", "--no-verify", "--review", ready=False)
    project.run("update-task", task, "--priority", "high")
    shown = project.json("show-task", task)

    assert (shown["verify"], shown["review"]) == (False, True)
    assert "verify: false\nreview: true\n" in (project.root / shown["file"]).read_text()
    as_agent = {"CMUX_TEAM_AGENT_ID": "007-implementer"}
    assert "may not turn off" in project.run("update-task", task, "--no-review", env=as_agent, code=1).stderr
    assert "takes no tasks" in project.run("update-task", task, "--role", "verifier", code=1).stderr
