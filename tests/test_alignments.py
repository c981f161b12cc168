"""How the protein notebook reads an alignment."""

import json
import re
from pathlib import Path

import pytest

pytest.importorskip("Bio")
CELLS = json.loads((Path(__file__).parents[1] / "colabs/proteins.ipynb").read_bytes())["cells"]
[CELL] = [source for cell in CELLS if "def read_alignment" in (source := "".join(cell["source"]))]


@pytest.fixture
def read(tmp_path):
    def read(text, **settings):
        names = {}
        exec(CELL.partition("\nfolder = ")[0], names)
        names |= settings
        (tmp_path / "family.fasta").write_bytes(text.encode())
        return [
            "".join(names["LETTERS"][at] for at in row) for row in names["read_alignment"](tmp_path / "family.fasta")
        ]

    return read


def fasta(rows):
    return "".join(f">seq{at}\n{row}\n" for at, row in enumerate(rows.split(), 1))


@pytest.mark.parametrize(
    "text",
    [
        fasta("ACDE AC-E WCDX"),
        fasta("acde ac-e wcdx"),
        fasta("ACDE ac-e WcdX"),
        fasta("AC..DE ACgh-E WC.kDX"),
        fasta("ACDE ACgh-E WCkDX"),
        fasta("ACDE AC.E WCD."),
        "\ufeff>é\r\nAC\r\nDE\r\n\r\n>b\r\nAC -E\r\n>b\r\nWCDX",
    ],
    ids=["plain", "lower case", "mixed case", "A2M", "A3M", "dots for gaps", "from Windows"],
)
def test_each_spelling_gives_the_same_alignment(read, text):
    assert read(text) == ["ACDE", "AC-E", "WCD-"]


def test_rna_is_read_with_its_own_letters(read):
    assert read(fasta("acgu ucnu"), LETTERS="-ACGU", UNCERTAIN="N") == ["ACGU", "UC-U"]


@pytest.mark.parametrize(
    ("rows", "record", "cause"),
    [
        ("ACGA ACGU", 2, "has 'U'. Mend the record, or set LETTERS"),
        ("acga acgu", 2, "has 'u'"),
        ("ACDE AC\0E", 2, r"has '\x00'"),
        ("ACDE ACDÉ", 2, "has 'É'"),
        ("ACD ACDE ACDE", 1, "has 3 sites, and others have 4"),
        ("acde acde acd", 3, "has 3 sites"),
        ("ACDE ACghDE AkCDE ACD", 4, "has 3 sites"),
    ],
)
def test_a_bad_record_is_named(read, rows, record, cause):
    with pytest.raises(ValueError, match=rf"Record {record} \('seq{record}'\) of .* {re.escape(cause)}"):
        read(fasta(rows))


@pytest.mark.parametrize("text", ["", "# STOCKHOLM 1.0\nseq1 ACDE\n//\n"])
def test_a_file_without_records_is_refused(read, text):
    with pytest.raises(ValueError, match="has no FASTA records"):
        read(text)
