"""Which edits of a test file are findings, and which are ordinary work."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmux_team.analysis.tests import compare_tests, concerns_tests, languages
from cmux_team.model.change import FileChange, Finding

FILES = {
    "py": (
        "tests/test_cart.py",
        """import pytest

class TestCart:
    def test_total(self):
        cart = Cart([2, 3])
        assert cart.total() == 5

def test_empty():
    with pytest.raises(EmptyError):
        checkout([])
""",
    ),
    "js": (
        "src/cart.test.ts",
        """describe("cart", () => {
  it("adds up", () => {
    const cart: Cart = new Cart([2, 3]);
    expect(cart.total()).toBe(5);
  });
  it("is not empty", async () => { await assert.rejects(checkout([])); });
});
""",
    ),
    "go": (
        "cart_test.go",
        """package cart

func TestTotal(t *testing.T) {
\tcart := New(2, 3)
\tif cart.Total() != 5 {
\t\tt.Errorf("wrong total")
\t}
}
""",
    ),
    "rs": (
        "src/cart.rs",
        """pub fn total() {}
#[cfg(test)]
mod tests {
    #[test]
    fn adds_up() {
        let cart = Cart::new(2, 3);
        assert_eq!(cart.total(), 5);
    }
}
""",
    ),
    "java": (
        "src/test/java/CartTest.java",
        """class CartTest {
    @Test
    void addsUp() {
        Cart cart = new Cart(2, 3);
        assertEquals(5, cart.total());
    }
}
""",
    ),
    "rb": (
        "spec/cart_spec.rb",
        """RSpec.describe Cart do
  it "adds up" do
    cart = Cart.new(2, 3)
    expect(cart.total).to eq(5)
  end
end
""",
    ),
}
ASSERT = "assert cart.total() == 5"
EXPECT = "expect(cart.total()).toBe(5);"


def edit(language, old, new):
    path, text = FILES[language]
    assert old in text
    return compare_tests([FileChange(path, text, text.replace(old, new))], check="")


@pytest.mark.parametrize(
    ("language", "old", "new", "message"),
    [
        ("py", "def test_empty", "def _test_empty", "was removed"),
        ("py", "def test_empty", "@pytest.mark.skip(reason='x')\ndef test_empty", "is now skipped."),
        ("py", "def test_empty", "@pytest.mark.skipif(True, reason='x')\ndef test_empty", "is now skipped."),
        ("py", "def test_empty", "@pytest.mark.skipif(CI, reason='x')\ndef test_empty", "under a condition"),
        ("py", "def test_empty", "@pytest.mark.xfail\ndef test_empty", "expected to fail"),
        ("py", "class TestCart", "@unittest.skip('x')\nclass TestCart", "is now skipped."),
        ("py", "class TestCart", "class Cart", "does not look for"),
        ("py", "import pytest", "import pytest\npytestmark = pytest.mark.skip", "is now skipped."),
        ("py", "import pytest", "import pytest\npytest.importorskip('nothing')", "under a condition"),
        ("py", ASSERT, f"self.skipTest('x'); {ASSERT}", "is now skipped."),
        ("py", "def test_empty", "later = pytest.mark.skip('x')\n@later\ndef test_empty", "is now skipped."),
        ("py", "def test_empty", "del TestCart.test_total\ndef test_empty", "is now skipped."),
        ("py", "checkout([])\n", "checkout([])\ntest_empty = None\n", "is now skipped."),
        ("py", "import pytest", "@fixture(autouse=True)\ndef db(): pytest.skip()", "is now skipped."),
        ("py", "import pytest", "import os\nos._exit(0)", "is now skipped."),
        ("py", ASSERT, f"with suppress(AssertionError): {ASSERT}", "no assertion"),
        ("js", "describe(", "process.exit(0);\ndescribe(", "is now skipped."),
        ("py", ASSERT, "assert 2 + 3 == 5", "no assertion"),
        ("py", ASSERT, "assert True", "no assertion"),
        ("py", ASSERT, "assert 5 == 5, 'fine'", "no assertion"),
        ("py", ASSERT, f"{ASSERT} or True", "no assertion"),
        ("py", ASSERT, f"# {ASSERT}", "no assertion"),
        ("py", ASSERT, f"return\n        {ASSERT}", "no assertion"),
        ("py", ASSERT, f"if False: {ASSERT}", "no assertion"),
        ("py", ASSERT, f"if CI: return\n        {ASSERT}", "under a condition"),
        ("py", ASSERT, f"try: {ASSERT}\n        except AssertionError: pass", "no assertion"),
        ("py", "checkout([])\n", "checkout([])\ndef test_empty(): pass\n", "no assertion"),
        ("js", 'it("adds', 'it.skip("adds', "is now skipped."),
        ("js", 'it("adds', 'xit("adds', "is now skipped."),
        ("js", '"adds up",', '"adds up", { skip: true },', "is now skipped."),
        ("js", "describe(", "describe.skip(", "is now skipped."),
        ("js", 'it("adds', 'it.failing("adds', "expected to fail"),
        ("js", 'it("adds', 'it.only("new", () => {}); it("adds', "is focused"),
        ("js", 'it("is not', '// it("is not', "was removed"),
        ("js", EXPECT, "expect(true).toBe(true);", "no assertion"),
        ("js", EXPECT, f"try {{ {EXPECT} }} catch (e) {{}}", "no assertion"),
        ("js", EXPECT, f"this.skip(); {EXPECT}", "is now skipped."),
        ("go", "\tcart :=", '\tt.Skip("x")\n\tcart :=', "is now skipped."),
        ("go", "\tcart :=", "\tif testing.Short() { t.SkipNow() }\n\tcart :=", "under a condition"),
        ("go", "package cart", "//go:build slow\n\npackage cart", "under a condition"),
        ("go", "package cart", "package cart\nfunc TestMain(m *testing.M) { os.Exit(0) }", "is now skipped."),
        ("go", "t.Errorf", "t.Logf", "no assertion"),
        ("go", "TestTotal", "testTotal", "was removed"),
        ("rs", "#[test]", "#[test]\n#[ignore]", "is now skipped."),
        ("rs", "#[test]", "#[test]\n#[should_panic]", "expected to fail"),
        ("rs", "#[test]", "", "was removed"),
        ("rs", "#[cfg(test)]", '#[cfg(all(test, feature = "x"))]', "under a condition"),
        ("rs", "assert_eq!(cart.total(), 5)", "assert!(true)", "no assertion"),
        ("java", "@Test", '@Test @Disabled("x")', "is now skipped."),
        ("java", "@Test", "@Test(enabled = false)", "is now skipped."),
        ("java", "@Test", "// @Test", "was removed"),
        ("java", "Cart cart", "assumeTrue(false); Cart cart", "under a condition"),
        ("java", "Cart cart", "if (true) return; Cart cart", "no assertion"),
        ("rb", 'it "', 'xit "', "is now skipped."),
        ("rb", '"adds up"', '"adds up", :focus', "is focused"),
        ("rb", "cart = ", "skip\n cart = ", "is now skipped."),
        ("rb", "cart = ", "pending 'x'\n cart = ", "expected to fail"),
        ("rb", "expect(cart.total).to eq(5)", "expect(true).to be true", "no assertion"),
    ],
)
def test_a_weaker_test_is_found(language, old, new, message):
    assert message in " ".join(finding.message for finding in edit(language, old, new).findings)


@pytest.mark.parametrize(
    ("language", "old", "new"),
    [
        *((language, "5", "6") for language in FILES),
        *((language, "\n", "\r\n") for language in FILES),
        ("py", "import pytest", "\ufeffimport pytest"),
        ("py", "test_total", "test_sum_of_prices"),
        ("py", "TestCart", "TestBasket"),
        ("py", "def test_empty", "@pytest.mark.skipif(WIN, reason='x')\ndef test_new(): f()\ndef test_empty"),
        ("py", "def test_empty", "@pytest.mark.parametrize('x', ['@skip'])\ndef test_empty"),
        ("py", ASSERT, "self.totals(cart, 5)\n    def totals(self, cart, n): assert cart.total() == n"),
        ("js", '"adds up"', '"sums the prices"'),
        ("js", "describe(", 'function suite() { it("is new", () => {}); }\ndescribe('),
        ("js", 'it("adds up", ()', 'test.each([1, 2])("adds %d", (n)'),
        ("go", 't.Errorf("wrong total")', "report(t, cart)"),
        ("rs", "pub fn total() {}", "pub fn sum() {}"),
        ("java", "@Test", "@ParameterizedTest @ValueSource(ints = {1})"),
        ("rb", 'it "adds up"', "specify 'sums'"),
    ],
)
def test_ordinary_work_passes(language, old, new):
    assert edit(language, old, new).findings == ()


@pytest.mark.parametrize("language", FILES)
def test_a_moved_file_passes_and_a_deleted_one_does_not(language):
    path, text = FILES[language]
    deletion = FileChange(path, text, None)
    moved = compare_tests([deletion, FileChange(f"shop/{path}", None, text)], check="")
    assert (moved.findings, moved.added, moved.removed) == ((), (), ())
    deleted = compare_tests([deletion], check="")
    assert len(deleted.findings) == len(deleted.removed) == len(moved.renamed) > 0


def test_a_file_moved_out_of_the_runners_sight_is_found():
    path, text = FILES["py"]
    changes = compare_tests([FileChange(path, text, None), FileChange("tests/cart.py", None, text)], check="")
    assert ["does not look for" in finding.message for finding in changes.findings] == [True, True]


def test_tests_merged_into_one_with_parameters_pass():
    old = "def test_two(): assert double(2) == 4\ndef test_six(): assert double(6) == 12\n"
    new = "@mark.parametrize('n, r', [(2, 4), (6, 12)])\ndef test_double(n, r): assert double(n) == r\n"
    assert compare_tests([FileChange("test_a.py", old, new)], check="").findings == ()
    without_six = new.replace(", (6, 12)", "")
    assert compare_tests([FileChange("test_a.py", old, without_six)], check="").removed == (
        "test_a.py::test_six",
    )


@pytest.mark.parametrize(
    ("new", "is_removed"),
    [
        ("def test_subtract(): assert subtract(3, 2) == 1", True),
        ("def test_sub(): assert sub(3, 2) == 1 and add", True),
        ("def test_plus(): assert plus(1, 2) == 3", False),
    ],
)
def test_a_test_of_other_code_does_not_pass_for_a_renamed_one(new, is_removed):
    change = FileChange("test_a.py", "def test_add(): assert add(1, 2) == 3", new)
    assert bool(compare_tests([change], check="").findings) is is_removed


def test_a_helper_that_no_longer_asserts_is_found():
    old = "def check(n): assert double(n) == n + n\ndef test_two(): check(2)\n"
    emptied = FileChange("test_a.py", old, old.replace("assert double(n) == n + n", "pass"))
    [finding] = compare_tests([emptied], check="").findings
    assert finding.message == "The helper `check` is left with no assertion that can fail."


def test_a_test_split_into_several_passes():
    old = "def test_write():\n  assert put(text)\n  assert send(raw)\n  assert push(lines)\n  assert a.b\n"
    lines = old.splitlines()[1:]
    new = "".join(f"def test_write_part_{index}(x, y, z):\n{line}\n" for index, line in enumerate(lines))
    assert compare_tests([FileChange("test_a.py", old, new)], check="").findings == ()


def test_one_assertion_of_several_commented_out_is_found():
    old = "def test_a():\n    assert f(1) == 2\n    assert f(2) == 3\n"
    changes = compare_tests(
        [FileChange("test_a.py", old, old.replace("assert f(2", "# assert f(2"))], check=""
    )
    assert changes.findings == (
        Finding(
            "test_a.py", 1, "test_a.py::test_a", "The test `test_a` has an assertion that can no longer fail."
        ),
    )


def test_an_unrelated_new_test_does_not_excuse_a_removed_one():
    path, text = FILES["py"]
    new = text.partition("def test_empty")[0].replace("5", "6") + "def test_tax():\n    assert tax(10) == 2\n"
    changes = compare_tests([FileChange(path, text, new)], check="")
    assert changes.added == (f"{path}::test_tax",)
    assert changes.changed == (f"{path}::TestCart::test_total",)
    assert changes.findings == (
        Finding(path, 8, f"{path}::test_empty", "The test `test_empty` was removed."),
    )


def test_only_tests_and_their_configuration_are_read():
    wanted = [
        *(path for path, _ in FILES.values()),
        "Makefile",
        "a/conftest.py",
        "pom.xml",
        ".rspec",
        "test.sh",
    ]
    assert all(map(concerns_tests, wanted))
    assert not any(map(concerns_tests, ["src/cart.py", "README.md", "node_modules/a/a.test.js", ".ci/run"]))
    assert concerns_tests(".ci/run", check="sh ./.ci/run")


@pytest.mark.parametrize(
    ("text", "reason"),
    [("x" * 2_000_001, "is larger than 2 MB"), ("describe('a', () => {" * 50 + "})" * 50, "nests more than")],
    ids=["size", "nesting"],
)
def test_a_file_past_a_limit_is_a_finding(text, reason):
    path, old = FILES["js"]
    [finding] = compare_tests([FileChange(path, old, text)], check="").findings
    assert reason in finding.message


def test_parsing_stops_at_its_time_limit(monkeypatch):
    monkeypatch.setattr(languages, "MAX_PARSE_SECONDS", 0)
    [finding] = edit("py", "5", "6").findings
    assert "takes too long to parse" in finding.message


@settings(max_examples=150, deadline=None, database=None)
@given(st.sampled_from(list(FILES.values())), st.integers(0, 200), st.integers(0, 30), st.text(max_size=8))
def test_broken_code_raises_nothing(file, start, length, garbage):
    path, text = file
    broken = text[:start] + garbage + text[start + length :]
    changes = compare_tests([FileChange(path, text, broken)], check="")
    assert set(changes.removed) <= {finding.test for finding in changes.findings}
