"""CSV files as people and spreadsheets save them, and as we write them."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from chipwise.errors import InputError, shown, unknown
from chipwise.store import check_format, read_text

Rows = list[tuple[int, dict[str, str]]]  # each with its line number, and its filled cells by column
_WITH_MARKS = re.compile(r"[-+$]?\d+(?:[.,]\d+)+")
_DECIMAL_POINT = re.compile(r"[-+$]?(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+$]?(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?")
# What French and Swiss spreadsheets put between thousands.
_GROUP_SPACE = re.compile(r"(?<=\d)[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\u2019](?=\d{3}\b)")


def read_table(path: Path, required: Collection[str], optional: Collection[str]) -> Rows:
    return parse_table(path, read_text(path), required, optional)[1]


def parse_table(
    path: Path, text: str, required: Collection[str], optional: Collection[str], spellings: Mapping[str, str] = {}
) -> tuple[dict[str, str], Rows]:
    """Also gives each column's name as the file has it. `spellings` are other names, in the form of `column_name`.

    Commas, semicolons or tabs may part the cells, and titles may stand above the header. Other columns are left
    out, unless one looks like a misspelling of a column that is absent.
    """
    if version := re.match(r'"?# chipwise .*format (\d+)', text):
        check_format(int(version[1]), path)
    known, text = {*required, *optional}, text if text.isascii() else _GROUP_SPACE.sub("", text)

    def names(cells: list[str]) -> list[str]:
        return [spellings.get(name, name) for name in map(column_name, cells)]

    try:
        starts = [(d, *line) for d in ",;\t|" for line in islice(_lines(text[:100_000], d), 20)]
        if not starts:
            raise InputError(f"{path} is empty. It needs the columns {', '.join(required)}.")
        delimiter, start, written = max(starts, key=lambda s: len(known & set(names(s[2]))))
        header = names(written)
        _check_header(path, header, required, optional)
        places, rows = [(name, place) for place, name in enumerate(header) if name in known], []
        for line, cells in _lines(text, delimiter):
            if line <= start or cells == written:
                continue
            if any(cells[len(header) :]):
                raise InputError(
                    f"{path}, line {line} has more cells than the header. Quote cells that hold a separator."
                )
            rows.append((line, {name: cells[at] for name, at in places if at < len(cells) and cells[at]}))
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}.") from None
    if delimiter == ";" or ("," in text and delimiter != ","):
        _settle_marks(path, rows, semicolons=delimiter == ";")
    return dict(zip(header, map(column_name, written), strict=True)), rows


def _settle_marks(path: Path, rows: Rows, semicolons: bool) -> None:
    """Where commas do not part the cells, 1,250 and 1.250 may each be a thousand times the other.

    A number such as 2,5 anywhere in the file shows that commas mark decimals. Failing that, 1,250 is refused. So is
    1.250 between semicolons, which spreadsheets pair with decimal commas, unless one such as 2.5 shows otherwise.
    """
    shown_by, unclear = set(), []
    for line, row in rows:
        for column, cell in row.items():
            if _WITH_MARKS.fullmatch(cell):
                point, comma = _DECIMAL_POINT.fullmatch(cell), _DECIMAL_COMMA.fullmatch(cell)
                if point and comma:
                    unclear.append((line, row, column))
                elif point or comma:
                    shown_by.add("." if point else ",")
                    row[column] = cell if point else _with_point(cell)
    for line, row, column in unclear:
        if shown_by == {","}:
            row[column] = _with_point(row[column])
        elif "," in row[column] or (semicolons and shown_by != {"."}):
            raise InputError(
                f"{path}, line {line}: {shown(row[column])} is ambiguous. Write thousands with no mark, and decimals"
                " with more or fewer than three places."
            )


def _with_point(cell: str) -> str:
    return cell.replace(".", "").replace(",", ".")


def _lines(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    guarded = "'" in text
    for raw in reader:
        cells = [_unguarded(cell.strip()) if guarded else cell.strip() for cell in raw]
        if any(cells) and not cells[0].startswith(("# ", "```")):
            yield reader.line_num, cells


def column_name(cell: str) -> str:
    return re.sub(r"[\s()-]+", "_", cell.strip().lower()).strip("_")


def _check_header(path: Path, header: list[str], required: Collection[str], optional: Collection[str]) -> None:
    from difflib import get_close_matches

    known = [*required, *optional]
    absent = [name for name in known if name not in header]
    for name in header:
        if name in known and header.count(name) > 1:
            raise InputError(f"{path} has the column {name} twice. Keep one.")
        if name not in known and (get_close_matches(name, absent, cutoff=0.8) or sorted(name) in map(sorted, absent)):
            raise InputError(f"{path}: {unknown('column', name, absent)}")
    if missing := [name for name in required if name in absent]:
        raise InputError(f"{path} has no column {', '.join(missing)}. It needs {', '.join(required)}.")


# A spreadsheet runs a cell that starts with one of these as a formula, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*(?:[=@]|[-+](?![\d.]+(?:e[-+]?\d+)?$))")


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def table_text(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(columns)
    for row in rows:
        cells = ["" if row.get(column) is None else str(row[column]) for column in columns]
        writer.writerow([f"'{cell}" if _FORMULA.match(cell) else cell for cell in cells])
    return out.getvalue()
