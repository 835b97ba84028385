"""After an edit, a run with the same state gives the right outputs, or is refused with a remedy."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import pytest

import wellhead
from support import programs
from support.pipelines import elements
from support.programs import (
    ANNOTATIONS,
    CLOSURE,
    KINDS,
    LAMBDAS,
    SPLITS,
    listing,
    load,
    run,
    write_feeds,
)
from wellhead import ReadAllFromUnboundedSources, State

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_feeds(a="12", b="xyz")
    Path("order").write_text("01")
    yield
    for module in ("job", "settings", "inner"):
        sys.modules.pop(module, None)


def old(name):
    return State(shutil.copy(FIXTURES / "state-v1-edits.db", "old.db"), name)


def refused(text, state, message):
    """The refusal, which names the state and leaves its file as it was."""
    before = Path(state.path).read_bytes()
    with pytest.raises(ValueError, match=message) as refusal:
        run(text, state)
    assert state.path in str(refusal.value)
    assert f'"{state.name}"' in str(refusal.value)
    assert Path(state.path).read_bytes() == before
    return str(refusal.value)


def claim(refusal):
    return "lambda *_: " + re.findall('return (".*?")', refusal)[0]


SOURCE = """
class Feed(wellhead.UnboundedSource):
    {member}

    def create_reader(self, options, mark):
        return {reader}

    def get_checkpoint_mark_coder(self):
        return beam.coders.VarIntCoder()

source = Feed()
"""
READER = """
class Reader(LogReader):
    def __init__(self, mark):
        super().__init__(items("a"), mark or 0)
"""
OBJECT = """
@dataclasses.dataclass
class Poll:
    feed: object
    def __call__(self, _, cursor):
        return page(self.feed(), cursor)
    def method(self, _, cursor):
        return page("a", cursor)
"""
POLL = "def poll(_, cursor):\n    return page({}, cursor)\n"
FROZEN = "@dataclasses.dataclass(frozen=True)\nclass Config:\n    feed: str\n"


def poller(feed, argument):
    return f"def poller(c):\n    return lambda _, n: page({feed}, n)\npoll = poller({argument})\n"


# Each reads the feed "a", and with that literal changed another. Then what gets a state_id().
EDITS = {
    "closure": (CLOSURE, "poll"),
    "literal": (POLL.format('"a"'), "poll"),
    "default": ('def poll(_, cursor, name="a"):\n    return page(name, cursor)', "poll"),
    "keyword": ('poll = lambda _, cursor, *, name="a": page(name, cursor)', "poll"),
    "given default": ('poll = (lambda x: lambda _, n, name=x: page(name, n))("a")', "poll"),
    "loop": ('(poll,) = [lambda _, n: page(name, n) for name in "a"]', "poll"),
    "constant": ('FEED = "a"\n' + POLL.format("FEED"), "poll"),
    "dict": ('BASE = "a"\nCONFIG = {1: f"{BASE}"}\n' + POLL.format("CONFIG[1]"), "poll"),
    "helper": ('def feed():\n    return "a"\n' + POLL.format("feed()"), "poll"),
    "cached": ('feed = functools.cache(lambda: "a")\n' + POLL.format("feed()"), "poll"),
    "config": (
        FROZEN + 'poll = (lambda c: lambda _, n: page(c.feed, n))(Config("a"))',
        "poll",
    ),
    "list": ('poll = (lambda c: lambda _, n: page(c[0], n))(["a"])', "poll"),
    "nested": ('poll = (lambda c: lambda _, n: page(c[1][0], n))({1: ["a"]})', "poll"),
    "object": (
        FROZEN.replace("frozen=True", "")
        + 'poll = (lambda c: lambda _, n: page(c.feed, n))(Config("a"))',
        "poll",
    ),
    "derived list": (
        'def make(x):\n    y = [x]\n    return lambda _, n: page(y[0], n)\npoll = make("a")',
        "poll",
    ),
    "derived": (
        'def make(x):\n    y = x + ""\n    return lambda _, n: page(y, n)\npoll = make("a")',
        "poll",
    ),
    "item": ('CONFIG = {}\nCONFIG[1] = "a"\n' + POLL.format("CONFIG[1]"), "poll"),
    "set attribute": ('class C: pass\nc = C()\nc.f = "a"\n' + POLL.format("c.f"), "poll"),
    "flag": (
        "import argparse\nparser = argparse.ArgumentParser()\n"
        'parser.add_argument("-f", default="a")\n'
        "args = parser.parse_args([])\n" + POLL.format("args.f"),
        "poll",
    ),
    "long sum": (POLL.format('"a"' + " + _[:0]" * 600), "poll"),
    "passed dict": (poller('c["feed"]', '{"feed": "a"}'), "poll"),
    "passed object": (FROZEN.replace("frozen=True", "") + poller("c.feed", 'Config("a")'), "poll"),
    "passed result": ('def feed():\n    return "a"\n' + poller("c", "feed()"), "poll"),
    "library object": ("import string\n" + poller("c.template", 'string.Template("a")'), "poll"),
    "section": (
        "import configparser\ncp = configparser.ConfigParser()\ncp.read_string('[a]\\n[b]')\n"
        + poller("c.name", 'cp["a"]'),
        "poll",
    ),
    "large id": (poller("chr(c[0] % 1000)", '{0: 2_000_000_000 + ord("a")}'), "poll"),
    "date": (
        "import datetime\n" + poller("chr(c[0].year)", '{0: datetime.date(ord("a"), 1, 1)}'),
        "poll",
    ),
    "partial": ('poll = functools.partial(lambda f, _, n: page(f(), n), lambda: "a")', "poll"),
    "attribute": (OBJECT.replace('"a"', "0") + 'poll = Poll(lambda: "a")', "poll"),
    "method": (OBJECT + "poll = Poll(None).method", "Poll"),
    "source": (SOURCE.format(member="", reader='LogReader(items("a"), mark or 0)'), "Feed"),
    "class attribute": (
        SOURCE.format(member='NAME = "a"', reader="LogReader(items(self.NAME), mark or 0)"),
        "Feed",
    ),
    "reader": (READER + SOURCE.format(member="", reader="Reader(mark)"), "Feed"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_program_for_other_data_is_refused_until_it_claims_the_id(edit, state, warnings):
    text, owner = EDITS[edit]
    assert run(text, state) == ["1", "2"]
    edited = text.replace('"a"', '"b"')
    refusal = refused(edited, state, "other code or other values")
    write_feeds(a="123", b="1234")
    assert run(text, state) == ["3"]
    assert run(f"{edited}\n{owner}.state_id = {claim(refusal)}", state) == ["4"]
    assert warnings() == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('("a", "b")[0]', '("b", "a")[0]'),
        ('min("a", "b")', 'max("a", "b")'),
        ('[x := "a", y := "b", x][2]', '[x := "a", y := "b", y][2]'),
        ('"a" if _ else "b"', '"a" if not _ else "b"'),
        ('"a" if _ and cursor else "b"', '"a" if _ or cursor else "b"'),
        ('"a" if _ is None else "b"', '"a" if _ is not None else "b"'),
    ],
)
def test_the_same_literals_in_another_use_are_refused(before, after, state):
    run(POLL.format(before), state)
    refused(POLL.format(after), state, r"\(poll_fn\)")


@pytest.mark.parametrize("use", ["from settings import FEED", "import settings"])
def test_a_constant_may_move_to_another_module_and_is_checked_there(use, state):
    name = "FEED" if "FEED" in use else "settings.FEED"
    if name == "FEED":
        run('FEED = "a"\n' + POLL.format(name), state)
    load('FEED = "a"', "settings")
    run(f"{use}\n{POLL.format(name)}", state)
    load('FEED = "b"', "settings")
    refused(f"{use}\n{POLL.format(name)}", state, r"\(FEED\)")


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize(
    ("use", "feed"), [("from settings import FEED", "FEED"), ("import settings", "settings.feed()")]
)
def test_a_module_that_a_function_imports_is_checked(use, feed, is_loaded, state, monkeypatch):
    def write(text):
        sys.modules.pop("settings", None)
        Path("settings.py").write_text(f"{text}\ndef feed():\n    return FEED\n")
        if is_loaded:
            load(Path("settings.py").read_text(), "settings")

    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    text = f"def poll(_, cursor):\n    {use}\n    return page({feed}, cursor)"
    write('FEED = "a"')
    assert [run(text, state), run(text, state)] == [["1", "2"], []]
    write('FEED = "a"\nUNUSED = 1')
    assert run(text, state) == []
    write('FEED = "b"')
    refused(text, state, r"\(settings\.")


def test_an_import_within_such_a_module_is_followed(state, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("settings.py").write_text("def feed():\n    import inner\n    return inner.FEED")
    Path("inner.py").write_text('FEED = "a"')
    text = "def poll(_, cursor):\n    import settings\n    return page(settings.feed(), cursor)"
    assert run(text, state) == ["1", "2"]
    Path("inner.py").write_text('FEED = "b"')
    refused(text, state, r"\(settings\.feed\)")


def test_the_call_of_a_function_from_another_module_is_checked(state):
    load(poller("c[0]", '["a"]'), "settings")
    text = 'import settings\npoll = settings.poller(["a", uuid.uuid4().hex])'
    assert [run(text, state), run(text + "\nUNUSED = 1", state)] == [["1", "2"], []]
    refused(text.replace('"a"', '"b"'), state, r"\(poll_fn\.c\)")


def test_another_call_of_the_function_that_made_a_closure_may_be_added(state, warnings):
    run(CLOSURE, state)
    assert run(CLOSURE + 'other = poller("b")', state) == []
    assert warnings() == []


IDIOM = """
import argparse
def main(argv=None):
    parser = argparse.ArgumentParser()
    parser.add_argument("--feed", default="a")
    parser.add_argument("--token")
    args, rest = parser.parse_known_args(argv)
    token = args.token
    return lambda _, cursor: token and page(args.feed, cursor)
"""
CLIENT = "class Client:\n    def __init__(self):\n        self.feed, self.id = 'a', uuid.uuid4()\n"
UNEDITED = {
    "command line": IDIOM + "poll = main()",
    "entry point": IDIOM + "poll = globals()['main']()",
    "client": CLIENT + poller("c.feed", "Client()"),
    "method of a client": CLIENT
    + "    def name(self):\n        return self.feed\n"
    + poller("c()", "Client().name"),
    "client of a split": CLIENT + SPLITS.format(functions="[(lambda c: lambda: c.feed)(Client())]"),
    "large set": poller('c and "a"', "{uuid.uuid4() for _ in range(1500 + len(sys.argv[2]))}"),
    "environment": POLL.format('os.environ["TOKEN"] and "a"'),
}


@pytest.mark.parametrize("program", UNEDITED)
def test_an_unedited_program_with_other_values_carries_on_with_a_warning(
    program, state, monkeypatch, warnings
):
    Path("order").write_text("0")
    for token, feed, expected in [("1", "12", ["1", "2"]), ("22", "123", ["3"])]:
        monkeypatch.setattr(sys, "argv", ["job.py", "--token", token])
        monkeypatch.setenv("TOKEN", token)
        write_feeds(a=feed)
        assert run("import sys\n" + UNEDITED[program], state) == expected
    assert "other values" in str(warnings())


def test_a_flag_may_be_added_but_the_default_of_one_may_not_change(state, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["job.py", "--token", "1"])
    text = IDIOM + "poll = main()"
    run(text, state)
    refused(text.replace('"a"', '"b"'), state, r"\(poll_fn\.args\.feed\)")
    assert run(text.replace("    args,", "    parser.add_argument('-v')\n    args,"), state) == []


def test_a_split_that_captures_another_object_of_a_library_is_warned_of(state, warnings):
    functions = "[(lambda t: lambda: t.template)(string.Template(n)) for n in 'ab']"
    for order in "01":
        Path("order").write_text(order)
        run("import string" + SPLITS.format(functions=functions), state)
    assert "other values (split.feed.t)" in str(warnings())


PLAIN = """
FEED = "a"
def poller(extra):
    def poll(_, cursor):
        def rest(found, start=0):
            return [item + extra for item in found[start:] if item not in {"p", "q", "r"}]
        class Note:
            pass
        try:
            found = items(FEED)
        finally:
            time.sleep(0)
        while cursor > 99: cursor -= 1
        return PollResult.incomplete(rest(found, start=cursor)).with_cursor(len(found))
    return poll
poll = poller("")
"""
TIDIED = '''
def unrelated():
    return "b"

def poller(extra: str):
    """Makes the poll function."""

    # A comment.
    def poll(_: str, position: int) -> PollResult[str]:
        """Lists the feed."""

        def rest(listed: list[str] | None, start: "int" = 0) -> typing.Sequence[str]:
            """From the cursor on."""
            return [
                each + extra
                for each in listed[start:]
                if each not in {'r', 'q', 'p'}
            ]

        class Note:
            """Nothing."""

            size: int

        try:
            listed: list = items(
                FEED,
            )
        finally:
            time.sleep(0)
        while (
            position > 99
        ):
            position -= 1
        return (
            PollResult
            .incomplete(rest(listed, start=position))
            .with_cursor(len(listed))
        )

    return poll

FEED: str = (
    'a'
)
poll = poller("")
'''


def test_comments_annotations_layout_and_local_names_may_change(state, warnings):
    assert run(PLAIN, state) == ["1", "2"]
    write_feeds(a="123")
    assert run(TIDIED, state) == ["3"]
    assert warnings() == []


def pythons():
    """Every interpreter that Wellhead supports and this machine has."""
    found = [shutil.which(f"python3.{minor}") for minor in range(11, 20)]
    found += Path.home().glob(".pyenv/versions/3.1[1-9]*/bin/python")
    works = (
        p for p in found if p and not subprocess.run([p, "-V"], capture_output=True).returncode
    )
    return [sys.executable, *works]


# The other interpreters have no Beam, so the package's own `__init__` is left out.
READ_CODE = """
import json, sys, types
folder, *texts = sys.argv[1:]
sys.modules["wellhead"] = package = types.ModuleType("wellhead")
package.__path__ = [folder]
from wellhead._state.edits import assignments, bytecode, syntax
for text in texts:
    open("job.py", "w").write(text)
    text_of_job = ("\\n\\n" + text).encode()
    job = {"__file__": "job.py"}
    exec("import typing\\nPollResult = list\\n" + text, job)
    written = assignments.Assignments(bool)
    feed = written.text_of(job, "", "FEED", "global")
    reading = bytecode.read(job["poll"].__code__)
    body = syntax.body_of(syntax.function_of(job["poll"].__code__, text_of_job))
    print(json.dumps([sorted(reading.words), [feed, body], reading.sequence]))
"""
VARIED = """
import os
FEED = [f"{os.sep!r:>{n}}x" for n in range(1, 3)] + sorted({"k": b""}, key=lambda k: k[1:])
def poll(a, *rest, b=1, **more):
    import os.path
    with open(f"{a!r:>4}/{b}", mode="rb") as file:
        c, *d = [x * 2 for x in file.read()[1:-1] if x in (1, 2.5, None) and not b]
    for key, value in {"k": 1, "l": [3, 4, 5]}.items():
        assert key, "why"
        try:
            print("%s-%d" % (key, value), *rest, end="", **more)
        except (KeyError, OSError) as error:
            raise ValueError(-7) from error
    match a:
        case {"kind": "x"} | [8, 9]:
            return True
    return any(y.z is None for y in d) or (lambda: os.path.sep + FEED)()
"""


def test_every_version_of_python_reads_the_same_in_a_function():
    folder, portable = Path(wellhead.__file__).parent, set()
    for python in pythons():
        command = [python, "-IB", "-c", READ_CODE, folder, PLAIN, TIDIED, VARIED]
        plain, tidied, varied = subprocess.check_output(command, text=True).splitlines()
        assert plain == tidied, python
        portable.add(json.dumps([json.loads(plain)[:2], json.loads(varied)[:2]]))
    assert len(portable) == 1


BUSY = """
STARTED, RUN, TOKEN, LOCK = time.time(), uuid.uuid4().hex, os.environ["TOKEN"], threading.Lock()
polls, calls, client = 0, [], None

class Client:
    made, session = 0, uuid.uuid4().hex
    def __init__(self):
        Client.made += 1
        self.id = uuid.uuid4()

def poll(_, cursor, since=time.time(), *, run=uuid.uuid4()):
    global polls, client
    with LOCK:
        polls, client = polls + 1, client or Client()
    calls.append((STARTED, RUN, TOKEN))
    return page("a", cursor)

def main(deadline, journal, shared):
    token, count = os.environ["TOKEN"], 0
    def counting(_, cursor):
        nonlocal count
        count += 1
        journal.append((deadline, token, shared))
        return page("a", cursor)
    return counting
"""


@pytest.mark.parametrize("poll", ["poll", "main(time.monotonic(), [], threading.Lock())"])
def test_what_differs_at_run_time_is_warned_of_and_never_refused_or_stored(
    poll, state, monkeypatch, warnings
):
    text = f"{BUSY}\npoll = {poll}"
    monkeypatch.setenv("TOKEN", "hunter2")
    assert run(text, state) == ["1", "2"]
    monkeypatch.setenv("TOKEN", "hunter3")
    write_feeds(a="123")
    assert run(text, state) == ["3"]
    (warning,) = warnings()
    assert "token" in warning.lower()
    assert b"hunter" not in Path(state.path).read_bytes() + warning.encode()


def test_a_program_that_stored_no_progress_may_be_mended(state):
    with pytest.raises(KeyError, match="typo"):
        run(listing("").replace('"a"', '"typo"'), state)
    assert run(listing(""), state) == ["1", "2"]


def test_a_program_that_stored_only_its_first_cursor_may_be_mended_and_starts_at_its_own(state):
    with pytest.raises(KeyError, match="typo"):
        run(POLL.format('"typo"') + "options = {'cursor': 0}\ninputs = [*'xy']", state)
    mended = POLL.format('"b"') + "options = {'cursor': 1}"
    assert run(mended, state) == ["y", "z"]
    assert run(mended + "\ninputs = [*'xy']", state) == ["y", "z"]
    refused(mended.replace('"b"', '"a"'), state, "other code")


def test_a_cursor_that_a_poll_has_set_is_progress(state):
    text = 'poll = lambda _, cursor: PollResult.incomplete([]).with_cursor(len(items("a")))'
    assert run(text, state) == []
    refused(text.replace('"a"', '"b"'), state, "other code")


def test_lazy_objects_and_attributes_that_a_class_is_given_later_are_left_alone(state):
    text = """
class Lazy:
    __class__ = property(lambda _: 1 / 0)
    __reduce_ex__ = lambda self, protocol: (Lazy, ())

class Place:
    def state_id(self):
        return 6

LAZY, PLACES, Place.run = Lazy(), [Place()], uuid.uuid4().hex
""" + POLL.format('(LAZY, PLACES) and "a"')
    assert [run(text, state), run(text, state)] == [["1", "2"], []]


SCRIPT = """
read = wellhead.ReadFromUnboundedSource(source, 0, state=wellhead.State("jobs.db", "script"))
with beam.Pipeline(runner="FnApiRunner") as pipeline:
    pipeline | read | beam.Map(print)
"""


def test_a_script_is_known_again_by_another_process():
    def output(seed):
        environment = os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "script.py"]
        return sorted(subprocess.check_output(command, env=environment, text=True).split())

    Path("script.py").write_text(programs.PRELUDE + LAMBDAS + SCRIPT)
    assert output("1") == list("12xyz")
    Path("order").write_text("10")
    write_feeds(a="123", b="xyzw")
    assert output("2") == list("3w")


def test_a_program_may_run_again_in_its_process(state):
    job = load(BUSY.replace('os.environ["TOKEN"]', "''"))
    watch = wellhead.Watch(job.poll, 0, wellhead.after_iterations(1), cursor=0, state=state)
    runs = [elements(lambda p: p | beam.Create(["x"]) | watch | beam.Values()) for _ in range(2)]
    assert (runs, job.polls) == ([["1", "2"], []], 2)


def test_no_literal_or_captured_value_is_stored_in_clear(state):
    secret = 'KEYS = {"hunter1": lambda: "hunter2"}\n' + POLL.format('KEYS and "hunter3" and "a"')
    run(secret, state)
    run(
        CLOSURE.replace("(name, c", "(name[0], c").replace('"a"', '"a hunter"'),
        State(state.path, "2"),
    )
    assert b"hunter" not in Path(state.path).read_bytes()


def test_state_of_the_first_format_opens_and_is_checked_from_then_on():
    state = old("closure")
    assert run(CLOSURE, state) == []
    refused(CLOSURE.replace('"a"', '"b"'), state, r"\(poll_fn\.name\)")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("gains", [True, False])
def test_an_annotation_may_come_and_go_while_outputs_are_held(kind, gains, state):
    before, after = ("", ANNOTATIONS[kind]) if gains else (ANNOTATIONS[kind], "")
    programs.hold_back(kind, before, state)
    write_feeds(a=KINDS[kind])
    assert run(listing(after), state) == KINDS[kind][1:]
    assert run(listing(before), state) == []


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("was", "now"), [(False, False), (False, True), (True, True)])
def test_an_annotation_may_come_with_state_that_does_not_name_its_coder(kind, was, now):
    state = old("annotated " * was + kind)
    write_feeds(a=KINDS[kind])
    assert run(listing(ANNOTATIONS[kind] * now), state) == KINDS[kind][1:]
    assert run(listing(ANNOTATIONS[kind] * (not now)), state) == []


def test_held_outputs_of_a_coder_that_is_not_named_are_refused_until_it_is_passed():
    state = old("annotated str")
    write_feeds(a=KINDS["str"])
    with pytest.raises(ValueError, match="Pass the coder that the last run had as output_coder"):
        run(listing(""), state)
    assert run(listing("", "output_coder=beam.coders.StrUtf8Coder()"), state) == KINDS["str"][1:]


def test_keys_of_an_earlier_coder_stay_for_as_long_as_they_are_listed(state):
    def listed(annotation, feed):
        write_feeds(a=feed)
        return run(listing(annotation, "retention='listed'"), state)

    assert [listed("", "pq"), listed("str", "qr"), listed("str", "pqr")] == [
        ["p", "q"],
        ["r"],
        ["p"],
    ]


def test_a_key_that_an_earlier_coder_would_round_is_new(state):
    write_feeds(a=[1])
    run(listing("int"), state)
    write_feeds(a=[1, 1.5])
    assert run(listing(""), state) == [1.5]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("None", "lambda o: o + ''"),
        ("lambda o: o[0]", "lambda o: o[-1]"),
        ("lambda o: o.lower()", "lambda o: o.strip()"),
        ("operator.itemgetter(0)", "operator.itemgetter(-1)"),
        ("str.lower", "str.strip"),
        ("str.lower", "None"),
    ],
)
def test_another_key_function_is_refused_until_it_has_an_id(before, after, state):
    run(listing("", f"output_key_fn={before}"), state)
    assert run(listing("", f"output_key_fn={before}"), state) == []
    refused(listing("", f"output_key_fn={after}"), state, "keys that were made in another way")
    write_feeds(a="123")
    vouched = f"key = lambda o: ({after} or str)(o)\nkey.state_id = lambda: 'keys'\n"
    assert run(vouched + listing("", "output_key_fn=key"), state) == ["3"]
    refused(vouched.replace("keys", "new") + listing("", "output_key_fn=key"), state, "another way")


def test_another_value_that_the_key_function_reads_is_warned_of(state, monkeypatch, warnings):
    text = "AT = int(os.environ['AT'])" + listing("", "output_key_fn=lambda o: o[AT]")
    for place in ("0", "-1"):
        monkeypatch.setenv("AT", place)
        run(text, state)
    (warning,) = warnings()
    assert "made its keys with other values (AT)" in warning


@pytest.mark.parametrize("between", ["str", ""])
def test_keys_of_another_type_are_refused_until_their_coder_tells_types_apart(between, state):
    run(listing("str"), state)
    run(listing(between), state)
    write_feeds(a=[48, 49, 50])
    refused(listing("int"), state, "has keys from StrUtf8Coder")
    remedy = "output_key_coder=beam.coders.FastPrimitivesCoder()"
    assert run(listing("int", remedy), state) == [48, 49, 50]


def test_a_key_function_may_gain_a_name_and_an_annotation(state):
    run(listing("", "output_key_fn=lambda o: o[0]"), state)
    write_feeds(a="123")
    named = "def first(output) -> str:\n    return output[0]\n"
    assert run(named + listing("", "output_key_fn=first"), state) == ["3"]


CODER = """
class Text(beam.coders.Coder):
    def encode(self, value):
        return str(value).encode("ascii")
    def decode(self, encoded):
        return encoded.decode()
    def is_deterministic(self):
        return True
"""


def test_a_key_coder_of_the_program_is_refused_if_it_changes_or_goes(state):
    text = listing("", "output_key_coder=Text()")
    run(CODER + text, state)
    refused(listing(""), state, "Pass that coder as output_key_coder")
    edited = CODER.replace("ascii", "utf-8")
    refusal = refused(edited + text, state, r"another way \(Text\.encode\)")
    write_feeds(a="123")
    assert run(f"{edited}Text.state_id = {claim(refusal)}\n{text}", state) == ["3"]


def test_another_mark_coder_is_refused_even_under_the_same_id(state):
    source = SOURCE.format(
        member='state_id = lambda _: "feed"', reader='LogReader(items("a"), int(mark or 0))'
    )
    run(source, state)
    write_feeds(a="123")
    refused(source.replace("VarIntCoder", "FastPrimitivesCoder"), state, "from VarIntCoder")
    own = "class Own(beam.coders.VarIntCoder): pass\n"
    assert run(own + source.replace("beam.coders.VarIntCoder", "Own"), state) == ["3"]


@pytest.mark.parametrize("with_id", [False, True])
@pytest.mark.parametrize(
    "functions",
    [
        '[lambda: "a", lambda: "b"]',
        '[(lambda n: lambda: n)(name) for name in "ab"]',
        '[lambda names=[name]: names[0] for name in "ab"]',
    ],
)
def test_splits_that_differ_only_in_a_function_keep_their_marks_in_any_order(
    functions, with_id, state
):
    text = SPLITS.format(functions=functions) + "Feeds.state_id = lambda _: 'feeds'" * with_id
    assert run(text, state) == list("12xyz")
    Path("order").write_text("10")
    write_feeds(a="123", b="xyzw")
    assert run(text, state) == list("3w")


def test_an_edited_one_of_such_splits_is_refused_until_each_claims_its_name(state):
    same = "Feeds.state_id = lambda _: 'feeds'\n"
    run(LAMBDAS + same, state)
    edited = LAMBDAS.replace('lambda: "b"', 'lambda: "B".lower()')
    refusal = refused(edited + same, state, "the state_id.. of each")
    first, second, source = re.findall('".*?"', refusal.partition("gave it")[2])[:3]
    names = f"{{'a': {first}, 'b': {second}}}[s.feed()] if s.feed else {source}"
    write_feeds(a="123", b="xyzw")
    assert run(f"{edited}Feeds.state_id = lambda s: {names}", state) == list("3w")


def test_such_splits_in_state_of_the_first_format_go_by_their_order_once_with_a_warning(warnings):
    state = old("splits")
    assert run(LAMBDAS, state) == ["y", "z"]
    assert "They get their progress by their order" in str(warnings())
    Path("order").write_text("10")
    write_feeds(a="123", b="xyzw")
    assert run(LAMBDAS, state) == list("3w")


def test_an_input_that_is_an_edited_function_is_refused_until_it_has_an_id(state):
    text = 'def feed():\n    return "a"\ninputs = [{"of": feed}]\n' + POLL.format('_["of"]()')
    assert run(text, state) == ["1", "2"]
    edited = text.replace('"a"', '"b"')
    refused(edited, state, r"other values \(feed\)")
    assert run(edited + "feed.state_id = lambda: 'feed'", state) == ["z"]


def test_inputs_that_are_functions_of_one_name_keep_their_progress_in_any_order(state):
    load('def feed():\n    return "b"', "settings")
    text = 'import settings\ndef feed():\n    return "a"\n' + POLL.format("_()")
    assert run(text + "inputs = [feed, settings.feed]", state) == list("12xyz")
    write_feeds(a="123", b="xyzw")
    assert run(text + "inputs = [settings.feed, feed]", state) == list("3w")


def test_each_source_of_read_all_keeps_its_mark_and_an_edited_class_is_refused(state, warnings):
    def read(names, text=LAMBDAS):
        job = load(text.replace("def split", "def unused"))
        beam.coders.registry.register_coder(job.Feeds, beam.coders.CloudpickleCoder)
        sources = beam.Map(lambda name: job.Feeds(lambda: name)).with_output_types(job.Feeds)
        read_all = ReadAllFromUnboundedSources(0, state=state)
        return sorted(elements(lambda p: p | beam.Create(list(names)) | sources | read_all))

    assert read("a") == list("12")
    assert read("b") == list("xyz")
    assert "starts afresh" in str(warnings())
    write_feeds(a="123", b="xyzw")
    assert read("ba") == list("3w")
    edited = LAMBDAS.replace("items(self.feed())", "items(self.feed().lower())")
    with pytest.raises(ValueError, match=r"\(Feeds\.create_reader\)") as refusal:
        read("a", edited)
    write_feeds(a="1234")
    assert read("a", f"{edited}Feeds.state_id = {claim(str(refusal.value))}") == ["4"]
