"""CSV and label files give the same data however they were saved, or a message that names the cause."""

import pytest

import lazulite as lz

TABLE = "length,width,species\n5.1,3.5,setosa\n-7,1e-2,big iris\n6.25,3,setosa\n"
LABELS = "file,label\nphotos/a.jpg,setosa\nphotos/b c.PNG,big iris\nphotos/d.png,setosa\n"


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


WAYS_TO_SAVE = {
    "as it is": lambda text: text,
    **{
        f"separator {mark!r}": lambda text, mark=mark: text.replace(",", mark)
        for mark in (";", "\t", "|", ", ")
    },
    "spaces": lambda text: (
        text.replace("big iris", '"big iris"')
        .replace("photos/b c.PNG", '"photos/b c.PNG"')
        .replace(",", "  ")
    ),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "byte-order mark": lambda text: "\ufeff" + text,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,\n \n"),
    "title": lambda text: "Flowers of 2024\n" + text,
    "filled-up title": lambda text: "Flowers" + "," * text.splitlines()[0].count(",") + "\n\n" + text,
    "title with a comma": lambda text: "Flowers, as exported\n" + text.replace(",", ";"),
    "Excel's hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "quoted": each_line(lambda line: ",".join(f'"{cell}"' for cell in line.split(","))),
    "trailing separators": each_line(lambda line: line + ",,"),
    "no header": lambda text: text.split("\n", 1)[1],
    "pandas' index": lambda text: "".join(
        f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(text.splitlines())
    ),
}


def saved(folder, text):
    path = folder / "table.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def contents(dataset):
    (batch,) = lz.data.DataLoader(dataset, 99)
    return [field.numpy().astype(float).round(4).tolist() for field in batch]


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_a_table_however_it_was_saved(way, tmp_path):
    dataset = lz.data.CsvDataset(saved(tmp_path, WAYS_TO_SAVE[way](TABLE)))
    assert contents(dataset) == [[[5.1, 3.5], [-7, 0.01], [6.25, 3]], [1, 0, 1]]
    assert dataset.classes == ["big iris", "setosa"]
    assert dataset.feature_names == (["0", "1"] if way == "no header" else ["length", "width"])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "photos").mkdir()
    for name in ("a.jpg", "b c.PNG", "d.png"):
        (tmp_path / "photos" / name).touch()
    return tmp_path


@pytest.mark.parametrize("way", [*WAYS_TO_SAVE, "backslashes", "labels first"])
def test_a_label_file_however_it_was_saved(way, folder):
    ways = {
        "backslashes": lambda text: text.replace("/", "\\"),
        "labels first": each_line(lambda line: ",".join(reversed(line.split(",")))),
    }
    images = lz.data.ImageFolder(saved(folder, (WAYS_TO_SAVE | ways)[way](LABELS)))
    assert images.files == [folder / "photos" / name for name in ("a.jpg", "b c.PNG", "d.png")]
    assert (images.classes, images.targets) == (["big iris", "setosa"], [1, 0, 1])


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a;b\n1,5;2,25\n1,234;3\n", {}, [[[1.5], [1.234]], [[2.25], [3]]]),
        ("a;b\n1,234;3\n", {"decimal": ","}, [[[1.234]], [3]]),
        ("Label,a,b\n7,1,2\n", {}, [[[1, 2]], [7]]),
        ("a,b,c\nx,1,2\n", {"label": "B", "features": ["c"], "target": "numbers"}, [[[2]], [[1]]]),
        ("1,2\n3,4\n", {"target": "none"}, [[[1, 2], [3, 4]]]),
        ('a,b\n1,"x, ""y""\nz"\n', {"classes": ["w", 'x, "y"\nz']}, [[[1]], [1]]),
        ("0,1,2\n3,4,5\n", {"header": True}, [[[3, 4]], [5]]),
    ],
)
def test_columns_and_options(text, options, expected, tmp_path):
    assert contents(lz.data.CsvDataset(saved(tmp_path, text), **options)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        (TABLE.encode("utf-16"), "line 1 is not UTF-8"),
        (TABLE.replace("big", "gro\xdf").encode("latin-1"), "line 3 is not UTF-8"),
        (TABLE + "1,2\n", "line 5 has 2 cells where most have 3"),
        (TABLE + "1,,setosa\n", 'line 5, column "width": "" is not a number'),
        (TABLE + "1,nan,setosa\n", '"nan" is not a number'),
        (TABLE + "1,2,\n", "line 5.*is no label"),
        (TABLE + "1,2,Setosa\n", 'spelled "setosa" on line 2'),
        (TABLE + "1,2,setosa.\n", 'spelled "setosa" on line 2'),
        (TABLE + '1,2,"setosa\n', "quote on line 5"),
        (TABLE + TABLE, 'line 5, column "length"'),
        ("a;b\n1,234;3\n", 'line 2.*thousands.*"decimal"'),
        ("a;b\n1.234;3\n", "thousands"),
        ("a;b\n1,5;3\n2.5;3\n", 'line 3.*"2.5" is not a number'),
        ("a,b\n1,2\n3,NA\n", "line 3.*text among numbers"),
        ("NA,2,0\n3,4,1\n", 'line 1.*"header"'),
        ("0,1,2\n3,4,5\n", '"header"'),
    ],
)
def test_a_table_that_cannot_be_read_gives_the_cause(text, cause, tmp_path):
    with pytest.raises(lz.FileError, match=rf"table\.csv.*{cause}"):
        lz.data.CsvDataset(saved(tmp_path, text))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LABELS + "photos/e.png,setosa\n", "line 5.*does not exist"),
        (LABELS + "photos/a.jpg,big iris\n", "another label on line 2"),
        ("id,label\n17,cat\n", "no column holds names of JPEG or PNG files"),
        ("file,x,y\nphotos/a.jpg,1,2\n", 'head that of the labels "label"'),
    ],
)
def test_a_label_file_that_cannot_be_read_gives_the_cause(text, cause, folder):
    with pytest.raises(lz.FileError, match=cause):
        lz.data.ImageFolder(saved(folder, text))
