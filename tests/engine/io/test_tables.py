import pytest

from igrt_engine.errors import InputError
from igrt_engine.io.tables import read_points


def read(tmp_path, content):
    (tmp_path / "points.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_points(tmp_path / "points.csv").tolist()


@pytest.mark.parametrize(
    "content",
    [
        "x,y,z\n1.5,-2,300\n4,5,6\n",
        "\ufeffX, Y, Z\r\n1.5, -2, 300\r\n\r\n,,\r\n4,5,6",
        "x,y,z\r1.5,-2,300\r4,5,6\r",
        "sep=;\nx;y;z\n1,5;-2;300\n4;5;6\n",
        "Landmarks, left lung\n\nname\tz (mm)\tx_mm\ty [mm]\na\t3e2\t1.5\t−2\nb\t6\t4\t+5\n",
        '"x","y","z",\n"1,5","-2","300",\n# second\n4 mm,5,6,\n',
        'name,x,y,z\n,mm,mm,mm\n#1,1.5,-2,300\n"two\nlines",4,5,6\n',
        "# CoordinateSystem = LPS\n# columns = id,x,y,z,label\n1,1.5,-2,300,F-1\n2,4,5,6,F-2\n",
        "# x y z\n1.5   -2  300\n4 5 6\n",
        "x,y,z,note\n1.5,-2,300,lésion\n4,5,6\n".encode("cp1252"),
    ],
)
def test_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == [[1.5, -2, 300], [4, 5, 6]]


def test_thousands_marks_beside_a_decimal_mark(tmp_path):
    assert read(tmp_path, "x;y;z\n-1.132,5;1,132.5;1 132,5\n") == [[-1132.5, 1132.5, 1132.5]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1,2,3\n", "no header"),
        ("x (cm),y (cm),z (cm)\n1,2,3\n", "no header"),
        ("x,y,z\n", "no rows"),
        ("# CoordinateSystem = 0\n# columns = id,x,y,z\n1,1,2,3\n", "RAS"),
        ("x,y,z,x\n1,2,3,4\n", "two columns"),
        ("x,y,z\n1,2\n", "line 2: 2 values"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 2: 6 values"),
        ("x,y,z\n1,2,3\n1,nan,3\n", "line 3, column y"),
        ("x,y,z\n#N/A,2,3\n4,5,6\n", "line 2, column x"),
        ("name,x,y,z\na,1,2,3\nTotal,1,2,3\n", "line 3: .*summary"),
        ('x,y,z,note\n1,2,3,"open\n4,5,6\n', "never closed"),
        ("x,y,z\n1,,3\n", "line 2, column y"),
        ("x,y,z\n1,2,1e9\n", "line 2, column z"),
        ('x,y,z\n1.5,2,"-1,132"\n', "thousands or decimals"),
        ("x,y,z\n1,2,3\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_names_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"points.csv.*{cause}"):
        read(tmp_path, content)
