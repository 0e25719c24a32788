import io
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.core.secrets import Secret
from pytest_agentbench.runtime.containers import TooLarge, archives
from pytest_agentbench.runtime.containers.process import HeadAndTail, LineSplitter

CHUNKS = st.lists(st.binary(max_size=20) | st.sampled_from([b"\n", b"\r\n", "é".encode(), b"ab" * 3000]))


@given(CHUNKS, st.integers(0, 100))
def test_bounded_output_has_the_true_head_and_tail_however_it_arrives(chunks, limit):
    kept, whole = HeadAndTail(limit), b"".join(chunks)
    for chunk in chunks:
        kept.add(chunk)
    if (omitted := len(whole) - limit) > 0:
        whole = whole[: limit // 2] + f"\n[{omitted:,} bytes omitted]\n".encode() + whole[limit // 2 + omitted :]
    assert kept.text == whole.decode(errors="replace")


@pytest.mark.parametrize("padding", range(0, 60, 7))
def test_a_cut_never_leaves_half_a_key(padding):
    key = Secret("QZ" * 20).reveal()
    kept = HeadAndTail(100)
    kept.add(f"{'.' * padding}{key}{'.' * 9000}{key}{'.' * padding}".encode())
    assert "Q" not in kept.text


@given(CHUNKS)
def test_lines_do_not_depend_on_how_they_arrive(chunks):
    seen = []
    lines = LineSplitter(seen.append, 10**7)
    for chunk in chunks:
        lines.add(chunk)
    lines.finish()
    assert seen == [
        line.removesuffix(b"\n").removesuffix(b"\r").decode(errors="replace") for line in io.BytesIO(b"".join(chunks))
    ]


NAMES = st.lists(st.sampled_from(["top", "a", "..", ".", "", "é"]), min_size=1, max_size=4).map("/".join)
KINDS = st.sampled_from([tarfile.REGTYPE, tarfile.LNKTYPE, tarfile.SYMTYPE, tarfile.DIRTYPE, tarfile.CHRTYPE])


@given(st.lists(st.tuples(NAMES, KINDS, NAMES), min_size=1))
def test_nothing_unpacked_can_leave_its_folder(entries):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, kind, target in entries:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            archive.addfile(entry)
    for name in archives.unpack(io.BytesIO(packed.getvalue()), "it", 100):
        assert not name.startswith("/")
        assert ".." not in name.split("/")


def test_too_many_files_are_refused(monkeypatch):
    monkeypatch.setattr(archives, "MAX_ENTRIES", 2)
    packed = archives.pack({f"top/{n}": b"" for n in range(3)}, 0o644)
    with pytest.raises(TooLarge, match="more than 2 files"):
        archives.unpack(io.BytesIO(packed), "it", 100)
