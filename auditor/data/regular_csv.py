"""Read a large, regular CSV file in a fraction of the time and memory that lists of cells take."""

import pandas as pd

from auditor.data.spelling import TEXT
from auditor.text import tidy


def read_regular(
    text: str, delimiter: str, top: list[list[str]], start: int
) -> pd.DataFrame | None:
    """Return the cells below the header, which is row `start` of the file's first rows, `top`.

    The result is None unless each line is one row with as many cells as the header.
    """
    import pyarrow as pa
    from pyarrow import csv

    header = top[start]
    if any("\n" in cell for row in top[:start] for cell in row):
        return None
    if '"' in text and (f'{delimiter} "' in text or text.count('"') % 2):
        return None
    names = [str(i) for i in range(len(header))]
    try:
        table = csv.read_csv(
            pa.py_buffer(text.encode()),
            csv.ReadOptions(skip_rows=start, column_names=names),
            csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    if start + len(table) != text.count("\n") + (not text.endswith("\n")):
        return None
    cells = table.to_pandas(types_mapper=lambda _: TEXT)
    cells = cells.apply(lambda column: column.str.lstrip(" "))
    # As in any table, blank rows and repeats of the header hold no data.
    blank = repeated = cells
    for name in names:
        blank = blank[blank[name].str.strip(" \t`") == ""]
        repeated = repeated[repeated[name] == cells[name].iloc[0]]
    kept = (
        cells.iloc[1:]
        if len(blank) + len(repeated) == 1
        else cells.drop([*blank.index, *repeated.index])
    )
    cells = kept.reset_index(drop=True)
    return cells.set_axis([tidy(name) for name in header], axis=1)
