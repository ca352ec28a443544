import json

import pytest

import tiebreak
from labs import LINES
from tiebreak_server import embedded


@pytest.fixture(scope="module")
def original():
    with embedded(":memory:") as lab:
        session = lab.open("run", LINES)
        session.observe_many([({"x": x}, {"y": x / 2}) for x in range(4)], id="table")
        session.observe({"x": 1}, {"y": 90}, note="é <b>")
        session.retract(2)
        session.reserve(2)
        session.abandon(1)
        session.amend(LINES.replace("max = 4", "max = 6"))
        session.restore(2)
        yield session


def test_an_imported_session_has_the_same_record_and_goes_on_alike(lab, original):
    copy = lab.import_session(original.export())

    assert copy.export() == original.export()
    assert copy.history() == original.history()
    assert copy.in_progress() == original.in_progress()
    assert copy.suggest() == original.suggest()


def test_an_import_can_be_repeated_but_never_replaces_another_session(lab, original):
    lab.open("run", LINES)

    with pytest.raises(tiebreak.AlreadyExists, match="new name"):
        lab.import_session(original.export())
    for _ in range(2):
        lab.import_session(original.export(), "copy")

    assert [(info.name, info.revision) for info in lab.sessions()] == [("copy", 7), ("run", 0)]


@pytest.mark.parametrize(
    ("index", "part", "change"),
    [
        (0, "entry", {"kind": "exploded"}),
        (0, "entry", {"observations": [{"design": {"x": 1}, "responses": {"z": 1}}]}),
        (1, "entry", {"held": [99]}),
        (1, "entry", {"released": [1]}),
        (1, "reply", {"observations": 77}),
        (2, "entry", {"numbers": ["two"]}),
        (4, "entry", {"numbers": [9]}),
    ],
)
def test_a_damaged_archive_is_refused_by_its_entry(original, index, part, change):
    archive = json.loads(original.export())
    archive["entries"][index][part] |= change

    with embedded(":memory:") as lab:
        with pytest.raises(tiebreak.InvalidArgument, match=f"Entry {index + 1} "):
            lab.import_session(json.dumps(archive))
        assert lab.sessions() == []


@pytest.mark.parametrize("text", ["", "x,y\n1,2\n", "{}", "[" * 100_000], ids=len)
def test_other_text_is_not_an_archive(text):
    with (
        embedded(":memory:") as lab,
        pytest.raises(tiebreak.InvalidArgument, match="not an export"),
    ):
        lab.import_session(text)
