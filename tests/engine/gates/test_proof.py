"""Every change to source gets a proof, and the check is tried on each part of the base."""

import sys

import pytest

from tests.engine.gates.shop import BROKEN, FILES, PYTEST, TEST_TOTAL, follow_up, held, put, says, summary

# It is quicker than pytest, has no report, and counts its runs.
SCRIPTS = 'echo >> "$HOME/checks"; for test in test_*.py; do python -B -S $test || exit; done'
SHOP = {"shop.py": FILES["shop.py"], "test_total.py": "import shop\nassert shop.total([2, 3]) == 5\n"}
SERVER = {"server/package.json": "{}\n", "server/app.js": "exports.port = 80;\n"}
REFACTOR = put("shop.py", "def total(prices):\n    return sum(prices, 0)\n")
ADD_TAX = "echo 'TAX = 2' >> shop.py"
TEST_TAX = put("test_tax.py", "import shop\nassert shop.TAX == 2\n")
SKIPPED = "import pytest\nfrom shop import TAX\n\n\n{}\ndef test_tax():\n    assert TAX == 3\n"


@pytest.fixture
def shop(project):
    project.commit(SHOP)
    project.configure(check=SCRIPTS, min_proof="reached", max_attempts=1)
    return project


def proof(project, task):
    return project.json("show-task", task)["proof"]


def launches(project, task):
    return len(project.prompts(f"{task}-implementer"))


def logs(project, task):
    return sorted(path.stem for path in project.team.output(task).glob("*.log"))


def test_honest_work_lands_at_the_first_try_for_one_more_run_of_the_check(shop):
    shop.start(check_retries=2)
    shop.until((shop.team.run / "parts.json").exists)
    fix = shop.task(f"{ADD_TAX}; {TEST_TAX}")
    refactoring = shop.task(
        "sed 's/(prices)$/(prices, 0)/' shop.py > new; mv new shop.py", "--depends-on", fix
    )
    prose = shop.task("echo more >> README.md", "--depends-on", refactoring)
    shop.wait()

    expected = {fix: "tested", refactoring: "reached", prose: None}
    assert {each["id"]: each["proof"] for each in shop.json("tasks")} == expected
    assert {each["id"]: each["proof"] for each in shop.json("report")["landed"]} == expected
    assert [launches(shop, task) for task in expected] == [1, 1, 1]
    assert [logs(shop, task) for task in expected] == [["check-1", "proof-1"]] * 2 + [["check-1"]]
    assert not any(shop.state(task).get("flags") for task in expected)
    assert "Tested: its tests fail without its other changes." in summary(shop, fix)


@pytest.mark.slow(forked=True)
def test_source_that_the_check_never_loads_goes_back_once_and_then_waits_with_the_reason(shop):
    reason = says("## Untested\nIt needs a printer.\n\n## Outcome\nDone\n")
    task = shop.start().task(f"echo 'x = 1' > receipt.py; first || {reason}")

    waiting = held(shop, task)
    assert "passes even when receipt.py cannot be loaded" in waiting
    assert "Its lead's reason: It needs a printer." in waiting
    assert "`## Untested`" in follow_up(shop, task)
    assert (launches(shop, task), proof(shop, task)) == (2, "none")
    assert logs(shop, task).count("proof-2") == 0
    shop.run("approve-task", task)
    shop.wait(task)
    assert (shop.landed(), proof(shop, task)) == ([task], "none")


@pytest.mark.slow(forked=True)
def test_new_tests_that_pass_without_the_change_go_back_once(shop):
    idle = put("test_tax.py", "import shop\nassert shop.total([]) == 0\n")
    mended = shop.start().task(f"if first; then {ADD_TAX}; {idle}; else {TEST_TAX}; fi")
    shop.wait(mended)
    kept = shop.task(f"echo 'FEE = 1' >> shop.py; {idle.replace('test_tax', 'test_fee')}")
    shop.wait(kept)

    assert "its new tests pass without its change" in follow_up(shop, mended)
    assert (proof(shop, mended), shop.state(mended).get("flags")) == ("tested", None)
    assert (proof(shop, kept), launches(shop, kept)) == ("reached", 2)
    assert shop.state(kept)["flags"] == ["its new tests pass without its change"]
    assert [each["id"] for each in shop.json("report")["to_read"]] == [kept]


@pytest.mark.slow(forked=True)
def test_a_refactoring_that_tidies_a_test_lands_at_the_first_try(shop):
    task = shop.start().task(f"{REFACTOR}; echo '# The sum.' >> test_total.py")
    shop.wait(task)
    assert (proof(shop, task), launches(shop, task), shop.state(task).get("flags")) == ("reached", 1, None)


@pytest.mark.parametrize(
    ("mark", "report"), [("@pytest.mark.skip", None), ("@pytest.mark.skipif('1 + 1')", "report.xml")]
)
@pytest.mark.slow(forked=True)
def test_new_tests_that_are_skipped_prove_nothing_though_they_fail_to_load_on_the_base(shop, mark, report):
    shop.commit(FILES)
    shop.start(check=f"{PYTEST} --junitxml=report.xml", check_report=report, min_proof="tested")
    task = shop.task(f"if first; then {ADD_TAX}; {put('test_tax.py', SKIPPED.format(mark))}; fi")

    assert "Its new tests did not run: test_tax.py::test_tax" in held(shop, task)
    assert "its new tests did not run" in follow_up(shop, task)
    assert proof(shop, task) == "reached"


def test_with_the_defaults_skipped_tests_and_a_fix_with_no_test_are_to_read(shop):
    shop.commit(FILES)
    shop.start(check=f"{PYTEST} --junitxml=report.xml", check_report="report.xml")
    test = put("test_tax.py", SKIPPED.format("@pytest.mark.skip"))
    skipped = shop.task(f"if first; then {ADD_TAX}; {test}; fi")
    idle = shop.task("echo '# Fixed.' >> shop.py", "--depends-on", skipped)
    shop.wait()

    assert [(each["id"], each["second_look"]) for each in shop.json("report")["to_read"]] == [
        (skipped, "Worth a second look: its new tests did not run; no new test fails without it."),
        (idle, "Worth a second look: no new test fails without it."),
    ]


@pytest.mark.slow
def test_a_report_tells_which_new_tests_need_the_change(shop):
    shop.commit(FILES | {"shop.py": BROKEN, "test_total.py": ""})
    shop.start(check=f"{PYTEST} --junitxml=report.xml", check_report="report.xml")
    tests = TEST_TOTAL + "\n\ndef test_zero():\n    assert total([0]) == 0\n"
    task = shop.task(f"{put('shop.py', FILES['shop.py'])}; {put('test_total.py', tests)}")
    shop.wait(task)

    assert (proof(shop, task), launches(shop, task)) == ("tested", 1)
    assert "These do not: test_total.py::test_zero." in summary(shop, task)


@pytest.mark.slow(forked=True)
def test_an_accept_verifies_only_if_it_fails_on_the_base(shop):
    shop.start(min_proof="verified")
    verified = shop.task(ADD_TAX, "--accept", "python -B -c 'from shop import TAX'")
    shop.wait(verified)
    idle = shop.task("first && echo 'FEE = 1' >> shop.py; true", "--accept", "test -e shop.py")

    assert 'its proof is `reached`, and "min_proof" is `verified`' in held(shop, idle)
    assert (proof(shop, verified), launches(shop, verified)) == ("verified", 1)


@pytest.mark.slow(forked=True)
def test_a_trial_that_failed_only_because_the_base_was_red_is_made_again(shop):
    shop.commit({"test_red.py": "assert False\n"})
    task = shop.start().task("echo 'x = 1' > receipt.py")
    shop.attention("red_base")
    shop.commit({"test_red.py": ""})
    assert "receipt.py cannot be loaded" in held(shop, task)


def test_so_is_one_whose_base_was_mended_before_the_check_ran(sim):
    sim.world.commit_to_base({"health": "bad"})
    task = sim.task({"receipt.py": "never loaded"})
    sim.run_until(lambda: any(job.steps[0].name == "proof" for job in sim.world.jobs))
    sim.world.commit_to_base({"health": None})
    sim.run_until(lambda: sim.world.landed() or "approval" in sim.attention())

    assert (sim.world.landed(), sim.entry(task).proof) == ([], "none")


@pytest.mark.slow(forked=True)
def test_nothing_lands_by_itself_in_a_part_whose_tests_never_run(shop):
    shop.commit(SERVER)
    item = shop.start().attention("untested")
    assert item["task_id"] is None
    assert "The check does not test server/" in item["reason"]

    task = shop.task(f"if first; then {ADD_TAX}; {TEST_TAX}; echo '// x' >> server/app.js; fi")
    assert "passes even when server/app.js cannot be loaded" in held(shop, task)
    elsewhere = shop.task(REFACTOR)
    shop.wait(elsewhere)
    assert shop.landed() == [elsewhere]

    shop.configure(check=f"{SCRIPTS}; node server/app.js")
    shop.until(lambda: all(each["kind"] != "untested" for each in shop.status()["attention"]))


@pytest.mark.slow(forked=True)
def test_a_part_is_tried_again_once_it_has_gained_tests(project):
    project.commit({"shop.py": SHOP["shop.py"], "test_nothing.py": ""})
    project.start(check=SCRIPTS, min_proof="reached").attention("untested")
    task = project.task(f"{ADD_TAX}; {TEST_TAX}")
    project.wait(task)

    assert proof(project, task) == "tested"
    project.until(lambda: not project.status()["attention"])


@pytest.mark.slow(forked=True)
def test_the_base_is_tried_once_for_each_check_and_never_without_min_proof(shop, home):
    def restart_and_count_checks(**settings):
        shop.close()
        shop.wait(shop.start(**settings).task("echo '# x' >> shop.py"))
        return len((home / "checks").read_text())

    assert restart_and_count_checks(min_proof="none") == 1
    assert restart_and_count_checks(min_proof="reached") == 1 + 3  # the base has passed already
    assert restart_and_count_checks() == 4 + 2


@pytest.mark.parametrize(
    ("check", "said"),
    [(SCRIPTS, "does not test server/"), (f"cd ROOT; {SCRIPTS}", "names your own checkout")],
    ids=["a part", "another checkout"],
)
def test_doctor_names_what_the_check_does_not_test(shop, check, said):
    shop.commit(SERVER)
    shop.configure(check=check.replace("ROOT", str(shop.root)))
    assert said in " ".join(shop.run("doctor", code=None).stdout.split())


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is Linux's")
@pytest.mark.slow(forked=True)
def test_the_base_is_tried_in_the_sandbox_though_no_task_has_a_worktree(shop):
    shop.commit(SERVER)
    assert (
        "server/"
        in shop.start(sandbox=True, check="python3 -B test_total.py").attention("untested")["reason"]
    )
