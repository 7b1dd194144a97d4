import pytest

from auditor import InputError
from auditor.faces.boxes import Box, parse_boxes


@pytest.mark.parametrize(
    "cell",
    [
        "10 20 30.5 40",
        " 10\t20\u00a030.5  40 ",
        "10,20,30.5,40",
        "[10.0, 20.0, 30.5, 40.0]",
        "[10.  20.  30.5 40. ]",
        "(10; 20; 30,5; 40)",
        "10 20 30,5 40",
        "1e1 2e+01 30.5 40",
        "10px 20px 30.5px 40px",
        "x=10 y=20 w=30.5 h=40",
        "[np.int64(10), np.int64(20), np.float32(30.5), np.int64(40)]",
        "tensor([10.0, 20.0, 30.5, 40.0])",
        '{"name": "rect", "height": 40, "width": 30.5, "top": 20, "left": 10}',
    ],
)
def test_a_box_is_read_however_it_is_written(cell):
    assert parse_boxes([cell], "It") == [Box(10, 20, 30.5, 40)]


def test_blanks_and_placeholders_are_no_box():
    assert parse_boxes(["", " NaN", "[]", "0 0 0 0", "-1,-1,-1,-1"], "It") == [None] * 5


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("10 20 30", "not one box"),
        ("[[1, 2, 30, 40], [50, 6, 30, 40]]", "not one box"),
        ('[{"x":1,"y":2,"w":30,"h":40}, {"x":50,"y":2,"w":30,"h":40}]', "not one box"),
        ("x1=10 y1=20 x2=30 y2=40", "not one box"),
        ("10% 20% 30% 40%", "not one box"),
        ("1 2 1e999 4", "not one box"),
        ("10 20 -30 40", "not above zero"),
        ("0.5 0.4 0.2 0.3", "fractions"),
        ('[{"x":33,"y":27,"width":34,"height":46,"original_width":512}]', "percentages"),
    ],
)
def test_anything_else_is_refused_with_its_cause(cell, cause):
    with pytest.raises(InputError, match=f'^Column "b" .*{cause}'):
        parse_boxes([cell], 'Column "b"')


def test_corners_are_told_from_sizes():
    places = [(10 + 4 * i, 15 + i) for i in range(20)]
    assert all(parse_boxes([f"{x} {y} 100 130" for x, y in places], "It"))
    with pytest.raises(InputError, match="two corners"):
        parse_boxes([f"{x} {y} {x + 40} {y + 52}" for x, y in places], "It")
