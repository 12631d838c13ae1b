import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from complab.errors import InputError
from complab.inputs.text import read_text


def read(folder, raw):
    (folder / "file").write_bytes(raw)
    return read_text(folder / "file", 1)


@given(
    text=st.text("a1,\n(\xd7\xe9\u2192\u2227\u65e5\U0001f600\x1b"),
    encoding=st.sampled_from(["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", "utf-8"]),
)
@example(text="# coding: cp1252\n\xe9", encoding="utf-8")
def test_unicode_is_read_exactly_however_little_it_looks_like_prose(tmp_path_factory, text, encoding):
    folder = tmp_path_factory.mktemp("text")
    assert read(folder, f"\ufeff{text}".encode(encoding)) == text
    assert read(folder, text.encode()) == text


@pytest.mark.parametrize("text", ["\xe9", "caf\xe9,1\n", "Gr\xf6\xdfe;5 \u20ac\n", "3\xd74\xf72,a\xf1o\n"])
def test_short_windows_files_keep_their_accents(tmp_path, text):
    assert read(tmp_path, text.encode("cp1252")) == text


@pytest.mark.parametrize("raw", [b"PK\x03\x04\0\0", "a,b".encode("utf-16")[:-1], b"\x81\x8d"])
def test_other_bytes_are_refused(tmp_path, raw):
    with pytest.raises(InputError, match="not a text file"):
        read(tmp_path, raw)
