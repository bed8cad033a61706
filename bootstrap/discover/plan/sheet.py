"""Reads a spreadsheet of BMCs that was saved as CSV."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from bootstrap.discover.plan.columns import find_columns, rival_bmc_headers
from bootstrap.discover.plan.rows import Row, parse_row
from bootstrap.errors import Problem, Refused

MOST_BYTES = 8 << 20
MOST_ROWS = 10_000
_SEPARATORS = ",;\t|"
# The header must be among this many rows at the top. Empty rows are not counted.
_HEADER_ROWS = 30
_MOST_PROBLEMS = 20
_INVISIBLE = re.compile("[\u200b-\u200f\u202a-\u202e\u2060\ufeff]")
_BLANK = re.compile(r"[-\u2013\u2014?]*|#?n/a|na|tb[adc]|todo|none|null|nan|unknown|pending", re.IGNORECASE)
_ADDRESS = re.compile(r"(\w+://)?[\w-]+(\.[\w-]+){2,}(:[0-9]+)?/?")
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class Sheet:
    rows: list[Row]
    warnings: list[str]


def parse_sheet(content: bytes, file: str) -> Sheet:
    """Raises `Refused`, with every problem, if a row could be misread. `file` is the name for messages."""
    if content.startswith(_WORKBOOKS):
        raise Refused(Problem(f"{file} is a workbook, not CSV.", 'Save its sheet as "CSV UTF-8".'))
    if len(content) > MOST_BYTES:
        raise Refused(
            Problem(f"{file} is larger than {MOST_BYTES >> 20} MiB.", "Keep only the list of BMCs.")
        )
    text = _INVISIBLE.sub("", content.decode(json.detect_encoding(content), errors="replace"))
    separator, header_line, header = _find_header(text, file)
    columns = find_columns(header)
    for positions in columns.values():
        if len(positions) > 1:
            names = " and ".join(repr(header[position]) for position in positions)
            raise Refused(Problem(f"{file}: the columns {names} mean the same.", "Rename or remove one."))
    if rivals := rival_bmc_headers(header, columns):
        found = f"{file}: either {header[columns['bmc'][0]]!r} or {rivals[0]!r} may hold the BMCs' addresses."
        raise Refused(Problem(found, 'Change the right header to "BMC IP".'))
    rows: list[Row] = []
    warnings, problems = [], []
    for line, cells in _records(text, separator, file):
        if line <= header_line or _repeats_header(cells, header):
            continue
        if cells[0].startswith("#"):
            if any(_ADDRESS.fullmatch(cell.lstrip("# ")) for cell in cells):
                warnings.append(f"{file}, line {line}: skipped, since it starts with #.")
            continue
        values = {
            column: cells[position]
            for column, (position,) in columns.items()
            if position < len(cells)
            and (column in ("password", "role") or not _BLANK.fullmatch(cells[position]))
        }
        if _is_no_server(values, len(columns)):
            warnings.append(f"{file}, line {line}: skipped, since it has no BMC address.")
            continue
        try:
            if any(cells[len(header) :]):
                raise ValueError(
                    f"it has more cells than the header. Quote any value that holds {separator!r}."
                )
            row = parse_row(line, values)
            # A cell that is merged over several rows is saved in the first row only.
            above = rows[-1].role if rows and "role" in columns and not values.get("role") else "worker"
            if above == "other":
                row = replace(row, role="other")
            elif above != "worker":
                warnings.append(
                    f"{file}, line {line}: the role is empty, so the server is a worker, unlike the one above."
                )
            rows.append(row)
        except ValueError as error:
            problems.append(f"{file}, line {line}: {error}")
        if len(rows) > MOST_ROWS:
            raise Refused(Problem(f"{file} has more than {MOST_ROWS:,} BMCs.", "Split it."))
    problems += [f"{file}, {clash}" for clash in _clashes(rows)]
    if len(problems) > _MOST_PROBLEMS:
        problems[_MOST_PROBLEMS:] = [f"{file} has {len(problems) - _MOST_PROBLEMS} more such lines."]
    if problems:
        raise Refused(*problems)
    if not rows:
        raise Refused(Problem(f"{file} lists no BMC.", "Add a row for each server."))
    used = {position for (position,) in columns.values()}
    if unused := [repr(name) for position, name in enumerate(header) if name and position not in used]:
        warnings.append(f"{file}: these columns are not used: {', '.join(unused)}.")
    return Sheet(rows, warnings)


def _records(text: str, separator: str, file: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and the cells of each row that is not empty."""
    # Spaces after a closing quote are harmless, but the strict parser would reject them.
    text = re.sub(rf'(?<=[^"\s{separator}]") +(?=[{separator}\r\n]|$)', "", text)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        if strict:
            found = f"{file}, line {line}: a quote is not closed, or text follows the closing quote."
            raise Refused(Problem(found, 'Write a quote inside a quoted cell as "".')) from None


def _find_header(text: str, file: str) -> tuple[str, int, list[str]]:
    """Returns the separator, line number and cells of the row that has the most known headers."""
    candidates = [
        (len(columns), -line, separator, cells)
        for separator in _SEPARATORS
        for line, cells in itertools.islice(_records(text, separator, file, strict=False), _HEADER_ROWS)
        # A row with an address is a server's, even if another cell says "iDRAC". Warnings quote the header's cells.
        if "bmc" in (columns := find_columns(cells)) and not any(map(_ADDRESS.fullmatch, cells))
    ]
    if candidates:
        _, line, separator, cells = max(candidates, key=lambda candidate: candidate[:2])
        return separator, -line, cells
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("#")]
    if lines and all(re.fullmatch(r"[\w/\[\]-]*[.:][\w.:/\[\]-]+", line) for line in lines):
        return ",", 0, ["bmc"]
    step = (
        "Add a header row, with commas, semicolons or tabs, such as: hostname,bmc_address,username,password"
    )
    raise Refused(Problem(f"{file} has no column that is headed as the BMCs' addresses.", step))


def _repeats_header(cells: list[str], header: list[str]) -> bool:
    return [cell.lower() for cell in cells if cell] == [cell.lower() for cell in header if cell]


def _is_no_server(values: dict[str, str], column_count: int) -> bool:
    """Whether the row has no BMC, or is a note, a subheading or a total. A word of a note must not get a password."""
    bmc = values.get("bmc", "")
    if not bmc or re.fullmatch(r"(grand |sub)?(total|sum|count)s?\b[^.]*", bmc, re.IGNORECASE):
        return True
    is_alone = not any(text for column, text in values.items() if column != "bmc")
    is_prose = bool(re.search(r"[^\W\d]{2}.* |[^\W\d]:$", bmc))
    return is_alone and (is_prose or (column_count > 1 and not re.search(r"[.:]", bmc)))


def _clashes(rows: list[Row]) -> Iterator[str]:
    """Yields a problem for each name or address that the sheet gives to two servers."""
    bmcs = {row.bmc.name: row for row in rows if row.bmc.device[1] is None}
    gateways = {row.gateway: row for row in rows if row.gateway}
    owners: dict[tuple[str, str], Row] = {}
    for row in rows:
        for what, value in (("host name", row.name.lower()), ("host address", row.address)):
            first = owners.setdefault((what, value), row)
            if value and (first.bmc.device, first.system) != (row.bmc.device, row.system):
                yield f"lines {first.line} and {row.line}: two BMCs have the same {what}. Correct one."
        if row.address in gateways:
            found = f"the host's address is also the gateway on line {gateways[row.address].line}."
            yield f"line {row.line}: {found} Give the host an address of its own."
        if row.address in bmcs:
            found = f"the host's address is also that of the BMC on line {bmcs[row.address].line}."
            yield f"line {row.line}: {found} Give the host an address of its own."
