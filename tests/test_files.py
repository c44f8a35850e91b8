"""Tables, question files and labels, as people really save them."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offhand import Choice, Noul, Score, read_questions
from offhand.errors import SetupError
from offhand.label_files import parse_label, read_labelled
from offhand.tables import Table

CLEAN = 'id,text,note\n1,"Hello, you",a\n2,"Two\nlines",\n3,Café; tea,c\n'
STATES = ["Hello, you", "Two\nlines", "Café; tea"]
SEMICOLONS = 'id;text;note\r\n1;Hello, you;a\r\n2;"Two\nlines";\r\n3;"Café; tea";c\r\n'
PET, SIZE = Choice("?", {"cat": None, "guinea_pig": None}), Score("?", ["Small", "Large"])
QUESTIONS = {"tame": Noul("?"), "pet": PET, "size": SIZE}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + SEMICOLONS,
        "sep=;\r\n" + SEMICOLONS,
        "Export of March, all teams\n\n" + SEMICOLONS,
        "Tickets,,\n,,\n" + CLEAN + ",,\n\n",
        "Text\n" + CLEAN,
        CLEAN.replace("id,text,note", "ID, Text ,NOTE"),
        'id, text, note\n1, "Hello, you", a\n2, "Two\nlines",\n3, Café; tea, c',
        'id\ttext\tnote\r1\tHello, you\ta\r2\t"Two\nlines"\t\r3\tCafé; tea\tc\r',
        ',id,text,note,\n,1,"Hello, you",a,\n,2,"Two\nlines",,\n,3,Café; tea,c,\n',
    ],
)
@pytest.mark.parametrize("wanted", [["text"], []])
def test_variants_read_like_the_clean_file(saved, content, wanted):
    table = Table(saved(content), "utf-8-sig", wanted)
    assert [record.state("text") for record in table] == STATES
    assert [name.strip().lower() for name in table.columns] == ["id", "text", "note"]


def test_one_column_may_hold_bare_commas(saved):
    assert [record.state("text") for record in Table(saved("text\nOne, two\nThree, four\n"), "utf-8", ["text"])] == [
        "One, two",
        "Three, four",
    ]


@given(
    st.lists(
        st.lists(st.text('ab ,;"\n\t', min_size=1).filter(str.strip), min_size=3, max_size=3), min_size=1, max_size=5
    ),
    st.sampled_from(",;\t|"),
)
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows, separator):
    text, path = io.StringIO(), tmp_path_factory.getbasetemp() / "written.csv"
    csv.writer(text, delimiter=separator).writerows([["x", "y", "z"], *rows])
    path.write_bytes(text.getvalue().encode())
    assert [list(record.cells.values()) for record in Table(path, "utf-8")] == rows


def test_a_bad_row_spoils_only_itself_and_loses_no_text(saved):
    records = list(Table(saved('id,text\n1,"open\n2,fine\n3,one,too many\n4,fine\n5,fine\n'), "utf-8", ["text"]))
    assert [bool(record.problem) for record in records] == [True, False, True, False, False]
    assert records[2].cells == {"id": "3", "text": "one", "unplaced_text": "too many"}


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (CLEAN.encode("cp1252"), "f.csv", "--encoding"),
        (CLEAN.encode("utf-16"), "f.csv", "--encoding"),
        ("", "f.csv", "no rows"),
        ("Tickets, March\n\nid,body\n1,x\n", "f.csv", "line 1 may be a title"),
        ("id,body\n1,x\n", "f.csv", "no column text; it has 'id', 'body'"),
        ("text,text\n1,x\n", "f.csv", "more than one column"),
        ("[\n1\n]", "f.jsonl", "line 1: not a JSON object"),
        (CLEAN, "f.xlsx", "must end in"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(saved, content, name, message):
    with pytest.raises(SetupError, match=message):
        Table(saved(content, name), "utf-8-sig", ["text"]).require("text")


def test_yaml_keeps_words_as_words(saved):
    content = "\ufeffok:\r\n  Type: Choice\r\n  criteria: {yes: , no: Refused, 1.10: , null: }\r\n"
    content += "stars: {type: score, criteria: [1, 2]}\r\n"
    expected = {
        "ok": Choice(None, {"yes": None, "no": "Refused", "1.10": None, "null": None}),
        "stars": Score(None, ["1", "2"]),
    }
    assert read_questions(saved(content, "q.yaml")) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_version_1_question_file_opens(saved, encoding):
    document = {"version": 1, "description": "", "questions": {"q": {"type": "noul", "instructions": "Café?"}}}
    assert read_questions(saved(json.dumps(document, ensure_ascii=False).encode(encoding), "q.json")) == {
        "q": Noul("Café?")
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("q: {type: noul, instructions: a}\nq: {type: noul, instructions: b}", "q stands twice"),
        ("q: {type: choice, instruction: a, criteria: [b]}", "unknown field instruction"),
        ("version: 2\nquestions: {}", "version 2"),
        ("q: {type: score, criteria: [a]}", "questions.q.score.criteria"),
        ("q: [", "line 1"),
    ],
)
def test_a_bad_question_file_names_the_cause(saved, content, message):
    with pytest.raises(SetupError, match=message):
        read_questions(saved(content, "q.yaml"))


@pytest.mark.parametrize(
    ("question", "typed", "label"),
    [
        *((Noul("?"), typed, 1) for typed in ("Yes", " TRUE ", "1", "1.0", "y", True, 1)),
        *((Noul("?"), typed, 0.8) for typed in ("0.8", "0,8", "80%", {"type": "noul", "noul": 0.8})),
        (Noul("?"), "No", 0),
        (PET, "Guinea Pig", "guinea_pig"),
        (PET, {"choice": "cat", "probabilities": {"cat": 0.7, "guinea_pig": 0.3}}, {"cat": 0.7, "guinea_pig": 0.3}),
        (SIZE, "large", 1),
        (SIZE, "0.5", 0.5),
        (Score("?", ["1", "2", "3"]), "2.0", 1),
        (Score("?", ["1", "2", "3"]), 2, 2),
    ],
)
def test_labels_as_people_type_them(question, typed, label):
    assert parse_label(question, typed) == label


@pytest.mark.parametrize(
    ("question", "typed"),
    [(Noul("?"), "2"), (Noul("?"), "nan"), (SIZE, "2"), (Score("?", ["1", "2"]), "0"), (PET, {"dog": 1})],
)
def test_a_label_that_fits_nothing_is_refused(question, typed):
    with pytest.raises(ValueError, match=r"is not|must be"):
        parse_label(question, typed)


def test_labels_are_never_part_of_the_state_and_an_unknown_one_names_its_row(saved):
    table = "Pets\nname;TAME;Pet;size\nTom;yes;cat;\nRex;no;{};Large\n"
    first, _ = read_labelled(saved(table.format("cat")), QUESTIONS, None, "utf-8")
    assert (first.state, first.expected) == ({"name": "Tom"}, {"tame": 1, "pet": "cat"})
    with pytest.raises(SetupError, match="line 4: pet: 'dog' is not one of the options"):
        read_labelled(saved(table.format("dog")), QUESTIONS, None, "utf-8")
